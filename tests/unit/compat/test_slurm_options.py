import time

import pytest

from headrace.client.jobspec.building import build_template
from headrace.compat.slurm.jobs import values
from headrace.compat.slurm.jobs.directives import read_sbatch
from headrace.compat.slurm.jobs.options import combined, read_variables, read_words, unheeded
from headrace.compat.slurm.jobs.sizing import Allocation, size_job, size_step
from headrace.core.template import read_template
from headrace.errors import FormatError

GIB = 2**30
_SHORT = {"N": "nodes", "n": "ntasks", "c": "cores_per_task", "g": "gpus_per_task"}


def given(words, command="sbatch"):
    return read_words(command, words.split())[0]


def size(tasks=None, **counts):
    return {_SHORT.get(key, key): value for key, value in counts.items()}, tasks


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", size(n=1, c=1)),
        ("-N2", size(N=2, n=2, c=1)),
        ("-n4 -c2", size(n=4, c=2)),
        ("-N2 --ntasks-per-node=4 --mem=8G", size(N=2, n=8, c=1, mem=2 * GIB)),
        ("-n3 --mem=1000", size(3, N=1, n=1, c=3, mem=1000 * 2**20)),
        ("-c4 --mem-per-cpu=512", size(n=1, c=4, mem=2 * GIB)),
        ("--exclusive -n8", size(N=2, n=8, c=1, exclusive=True)),
        ("--gres=gpu:1,tmp:10G", size(n=1, c=1, g=1)),
        ("-n2 --gpus=4 --cpus-per-gpu=2 --mem-per-gpu=1G", size(n=2, c=4, g=2, mem=2 * GIB)),
        ("-N2 -n8 --gres=gpu:a100:1", size(8, N=2, n=2, c=4, g=1)),
        ("--gpus=2 --ntasks-per-gpu=2", size(4, N=1, n=1, c=4, g=2)),
        ("-n8 -O", size(8, N=1, n=1, c=1)),
        ("-N3 -n2", size(N=2, n=2, c=1)),
    ],
)
def test_the_size_of_a_job(words, expected):
    assert size_job(given(words), lambda: 4)[:2] == expected


@pytest.mark.parametrize("more", ["", "--exclusive", "--gpus-per-task=1 --mem=1G"])
def test_a_range_of_nodes_stays_one(more):
    options = size_job(given(f"-N2-4 --ntasks-per-node=2 {more}"), lambda: 4).options
    (part,) = read_template(build_template(options)).shape.parts
    assert (part.nodes[:2], part.slots[0].number.minimum) == ((2, 4), 2)
    assert part.exclusive == (more == "--exclusive")


@pytest.mark.parametrize(
    ("words", "cores", "expected"),
    [
        ("", [4, 4], size(N=2, n=2, c=1, exclusive=True)),
        ("-n1 --exact", [4, 4], size(N=1, n=1, c=1, g=2)),
        ("-n1 -c2 --gres=none", [4, 4], size(N=1, n=1, c=2)),
        ("-n1 --gpus=1", [4, 4], size(N=1, n=1, c=4, g=1)),
        ("-n6", [4, 2], size(n=6, c=1)),
    ],
)
def test_the_size_of_a_step(words, cores, expected):
    typed = given(words, "srun")
    assert size_step(typed, typed, Allocation(cores, gpus=2))[:2] == expected


def test_words_are_read_as_getopt_does():
    options, rest = read_words("srun", ["-lun2", "--job-n", "-x", "--exclusive", "ls", "-n3"])
    assert options == {"label": True, "unbuffered": True, "ntasks": 2, "exclusive": True} | {
        "job-name": "-x"
    }
    assert rest == ["ls", "-n3"]


def test_a_later_source_replaces_a_rival_option():
    variables = read_variables("sbatch", {"SBATCH_MEM_PER_CPU": "1", "SLURM_NTASKS": "9"})
    assert combined(given("--mem=5 -n2"), variables) == {"ntasks": 2, "mem-per-cpu": 2**20}


def test_directives_end_at_the_first_command():
    script = "#!/bin/sh\n#SBATCH -J 'a#b' -n2 # it's two\n##SBATCH -N9\nls\n#SBATCH -N9"
    warning = "line 5: #SBATCH after the first command is ignored"
    assert read_sbatch(script) == ({"job-name": "a#b", "ntasks": 2}, [warning])
    assert unheeded(given("--tmp=1")) == ["--tmp has no effect here"]


@pytest.mark.parametrize(
    "options",
    ["-n0", "-N", "--mem=lots", "-t soon", "-a 5-1", "-a 1-5:0", "-J 'a", "nodes=2", "--n 2",
     "--contiguous", "--hold=1", "--hint=multithread", "-C [a*2]", "--signal=X:1", "hetjob"],
)  # fmt: skip
def test_what_is_not_honoured_is_refused_with_its_line(options):
    with pytest.raises(FormatError, match=r"^line 2: "):
        read_sbatch(f"\n#SBATCH {options}\n")


def test_times_and_arrays():
    limits = ("10", "10:30", "48:00:00", "1-2", "1-0:30", "UNLIMITED")
    assert list(map(values.time_limit, limits)) == [600, 630, 172800, 93600, 88200, 0]
    assert values.moment("now+2hours") - values.moment("now") == pytest.approx(7200, abs=600)
    assert time.localtime(values.moment("2030-06-21T08:05"))[:5] == (2030, 6, 21, 8, 5)
    assert time.localtime(values.moment("teatime")).tm_hour == 16
    assert values.array("[9,1-3:2]%2") == ([range(1, 2), range(3, 4), range(9, 10)], 2)
