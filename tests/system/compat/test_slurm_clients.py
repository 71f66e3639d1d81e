"""The real clients of Slurm. Their side is in `programs`."""

import signal
import subprocess
import time

import pytest

from support.hosts import needs
from support.shell import CLIENTS, LOOPBACK_ONLY, PROGRAMS, Shell, needs_clients, results
from support.slurm_names import run_script

pytestmark = needs_clients

CAPTURED = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
SNAKEFILE = """
# The second job of an array removes the output of the first as it starts, so the first waits.
rule good:
    output: "{name}.good"
    shell: "touch {output}.up; until cat a.good.up b.good.up; do sleep 0.2; done 2>&-;"
           "echo $SLURM_ARRAY_TASK_ID > {output}"

rule bad:
    output: "bad.txt"
    shell: "echo no luck >&2; exit 3"

rule endless:
    output: "endless.txt"
    shell: "sleep infinity"
"""

# Nextflow needs Java, so this is the header that it writes and the commands that it runs.
NEXTFLOW = r"""
task() {
    mkdir $1; cat >$1/.command.run <<END
#!/bin/bash
#SBATCH -J nf-$1_(1)
#SBATCH -o $PWD/$1/.command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -c 1
#SBATCH -t 01:00:00
#SBATCH --mem 100M
$3
$2
END
    (cd $1; sbatch .command.run)
}
status() { squeue --noheader -o '%i %t' -t all -p default -u "$(id -un)"; }
task good 'echo done'
task bad 'exit 3'
task endless 'sleep 999'
task many 'echo $SLURM_ARRAY_TASK_ID' '#SBATCH --array 0-1'
scancel 3
while status | grep -qE ' (PD|R|CG)$'; do sleep 0.2; done
status | sort; cat good/.command.log
"""


@pytest.fixture
def shell(hr):
    # A client may try a command that only a real Slurm has, which must not look for a cluster.
    (empty := hr.root / "slurm.conf").touch()
    hr.env |= {"SLURM_CONF": str(empty), "USER": "root"}
    hr.start("--test-size=1", "--test-cores=4")
    yield (shell := Shell(hr, "--slurm"))
    shell.close()


def await_job(hr, number):
    while len(hr.instance.last(None)) < number:
        time.sleep(0.05)
    return hr.instance.job(f"slurm:{number}")


def test_submitit(shell):
    assert shell.report_of("with_submitit.py") == {
        "cluster": "slurm",
        "states": ["COMPLETED", "FAILED", "CANCELLED", *["COMPLETED"] * 3],
        "training": [True, "1"],
        "error": True,
        "array": {"4_0": 4, "4_1": 9},
        "ranks": [0, 1],
    }


def test_hydra(hr, shell):
    def sweep(values):
        program = CLIENTS / "bin/python", PROGRAMS / "with_hydra.py"
        folder = f"hydra.sweep.dir={values[0]}"
        options = "-m", "hydra/launcher=submitit_slurm", folder, f"+x={','.join(values)}"
        return shell.spawn(*program, *options, **CAPTURED)

    good, bad, endless = sweep(["a", "b"]), sweep(["c", "bad"]), sweep(["endless"])
    while not (number := (hr.cwd / "endless-job")).exists():
        time.sleep(0.05)
    shell("scancel", number.read_text())
    assert good.wait() == 0, good.stdout.read()
    assert [(hr.cwd / f"trial-{x}").read_text() for x in "ab"] == ["0", "1"]
    assert "no luck" in bad.communicate()[0] and bad.returncode == 1
    assert sorted(results(hr.instance)) == ["CANCELED", *["COMPLETED"] * 4]
    assert "state: CANCELLED" in endless.communicate()[0]


def test_snakemake(hr, shell):
    (hr.cwd / "Snakefile").write_text(SNAKEFILE)
    options = "--jobs=4", "--keep-going", "--slurm-init-seconds-before-status-checks=1"
    options += "--slurm-array-jobs=good", "--default-resources", "mem_mb=500"
    # By sacct, it would not understand `CANCELLED by 0`, which is also how Slurm puts it.
    options += ("--slurm-status-command=squeue",)
    targets = "a.good", "b.good", "bad", "endless"
    snakemake = shell.spawn("snakemake", *targets, "--executor=slurm", *options, **CAPTURED)
    await_job(hr, 4)
    # It looks 10 s later whenever no job has ended, so it is to find them all ended.
    snakemake.send_signal(signal.SIGSTOP)
    listed = shell("squeue", "-ho", "%k %i").stdout.split()
    shell("scancel", listed[listed.index("rule_endless") + 1])
    ends = results(hr.instance)
    snakemake.send_signal(signal.SIGCONT)
    log, _ = snakemake.communicate()
    assert sorted(ends) == ["CANCELED", "COMPLETED", "COMPLETED", "FAILED"], log
    assert "SLURM status is: 'FAILED'" in log
    assert "SLURM status is: 'CANCELLED'" in log
    assert sorted(path.read_text() for path in hr.cwd.glob("*.good")) == ["1\n", "2\n"]
    assert snakemake.returncode == 1


@needs("unshare", "ip", "hostname", root=True)
def test_dask(shell):
    prefix = *LOOPBACK_ONLY, "headrace", "start", "--test-size=1", "--test-cores=2"
    report = shell.report_of("with_dask.py", prefix)
    assert report == {"total": 25, "error": "ZeroDivisionError", "jobs": ["1", "2"], "left": ""}


@pytest.mark.usefixtures("shell")
def test_the_command_lines_of_nextflow(hr):
    assert run_script(hr, NEXTFLOW).splitlines() == [
        *(f"Submitted batch job {number}" for number in (1, 2, 3, 4)),
        *("1 CD", "2 F", "3 CA", "4_0 CD", "4_1 CD", "done"),
    ]
