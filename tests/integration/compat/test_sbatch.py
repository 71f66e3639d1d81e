import pytest

from headrace.compat.slurm.jobs.directives import read_sbatch
from headrace.errors import FormatError

GIB = 2**30


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ("-N 2", "--nodes=2"),
        ("--nodes=2-4", "--nodes=2-4"),
        ("-n4 -c 2  # it's four", "--ntasks=4 --cores-per-task=2"),
        ("-N1 --cpus-per-task 4", "--nodes=1 --ntasks=1 --cores-per-task=4"),
        ("-N2 --ntasks-per-node=4 --mem=8G", f"--nodes=2 --ntasks=8 --mem={2 * GIB}B"),
        ("-c4 --mem-per-cpu=512", f"--cores-per-task=4 --mem={2 * GIB}B"),
        ("--mem=0 --exclusive", "--nodes=1 --exclusive"),
        ("--gres=gpu", "--gpus-per-task=1"),
        ("-n2 --gpus=4", "--ntasks=2 --gpus-per-task=2"),
        ("-N2 -n8 --gres=gpu:1", "--nodes=2 --ntasks=2 --cores-per-task=4 --gpus-per-task=1"),
        ("-t 10", "--time-limit=600s"),
        ("-t 10:30", "--time-limit=630s"),
        ("--time=48:00:00", "--time-limit=172800s"),
        ("--time=1-2", "--time-limit=93600s"),
        ("--time=1-0:30", "--time-limit=88200s"),
        ("--time=UNLIMITED", "--time-limit=inf"),
        ("-J 'a#b' -e %x.%j", "--job-name=a#b --error={{name}}.{{id}}"),
        ("--array=9,1-5:2%2 -o o.%a", "--output=o.{cc} --cc=1,3,5,9 --throttle=2"),
    ],
)
def test_options_become_flags(options, flags):
    sbatch = read_sbatch(f"#!/bin/sh\n#SBATCH {options}\n# SBATCH -N9\n##SBATCH -N9\nls\n")
    assert (sbatch.words, sbatch.warnings) == (flags.split(), [])


def test_all_that_is_ignored_is_named():
    sbatch = read_sbatch("#SBATCH -p short --requeue -n2\n#SBATCH -G a100:2\nls\n#SBATCH -N9")
    assert sbatch.words == ["--ntasks=2", "--gpus-per-task=1"]
    assert sbatch.warnings == [
        "line 1: #SBATCH -p=short is not understood, and is ignored",
        "line 1: #SBATCH --requeue is not understood, and is ignored",
        "line 2: #SBATCH --gpus=a100:2: the kind of GPU is ignored",
        "line 4: #SBATCH after the first command is ignored",
    ]


@pytest.mark.parametrize(
    "options", ["-n0", "-N", "--mem=lots", "-t soon", "-a 5-1", "-a 1-5:0", "-J 'a", "nodes=2"]
)
def test_a_bad_value_is_refused_with_its_line(options):
    with pytest.raises(FormatError, match=r"^line 2: "):
        read_sbatch(f"\n#SBATCH {options}\n")


def test_an_array_runs_with_the_variables_that_such_scripts_read(hr):
    script = (
        "#SBATCH --array=3,5 --output=%x.%a -J sweep -c1 --mail-type=END\n"
        'echo "$SLURM_ARRAY_TASK_ID $SLURM_CPUS_PER_TASK $SLURM_SUBMIT_DIR"\n'
    )
    assert "stdin: line 1: #SBATCH --mail-type=END" in hr("batch", "--wait", input=script).stderr
    for number in (3, 5):
        assert (hr.cwd / f"sweep.{number}").read_text() == f"{number} 1 {hr.cwd}\n"


def test_the_command_line_and_flux_directives_come_first(hr):
    def jobspec(script, *flags):
        return hr("batch", "--dry-run", *flags, input=script).stdout

    overridden = jobspec("#SBATCH -n2\nls", "-n3")
    assert '"slot", "count": 3' in overridden and '"SLURM_NTASKS": "3"' in overridden
    assert '"slot", "count": 1' in jobspec("#SBATCH -n2\n#flux: -t1\nls")
