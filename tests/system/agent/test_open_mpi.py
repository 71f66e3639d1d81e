"""Open MPI, from Debian and from conda-forge."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.harness import await_lines, sorted_lines
from support.hosts import OPEN_MPI_ON_THIS_HOST, needs
from support.paths import ROOT
from support.slurm_names import run_script

debian = needs("mpicc.openmpi", "mpirun.openmpi")
HELLO = """
import sys
from mpi4py import MPI
world = MPI.COMM_WORLD
here = world.Split_type(MPI.COMM_TYPE_SHARED).size
if sys.argv[1:] and world.rank == 2:
    world.Abort(42)
sys.stdout.write(f"{world.rank} of {world.size}, {here} here, sum {world.allreduce(world.rank)}\\n")
"""
FOUR_RANKS = [f"{rank} of 4, 2 here, sum 6" for rank in range(4)]
TWO_RANKS = [f"{rank} of 2, 2 here, sum 1" for rank in range(2)]


@pytest.fixture(scope="module")
def hello(tmp_path_factory):
    program, source = tmp_path_factory.mktemp("mpi") / "hello", Path(__file__).with_name("hello.c")
    subprocess.run(["mpicc.openmpi", "-o", program, source], check=True)
    return program


@pytest.fixture(params=[pytest.param("debian", marks=debian), "4.1", "5.0"])
def program(request):
    """Debian's uses the system's PMIx, conda-forge's 4.1 has one inside, and its 5.0 one beside."""
    if request.param == "debian":
        return [request.getfixturevalue("hello")]
    python = ROOT / f".venv/openmpi-{request.param}/bin/python"
    if not python.exists():
        pytest.skip("this needs `make mpi`")
    return [python, "-c", HELLO]


@pytest.fixture(autouse=True)
def two_nodes(hr):
    hr.env |= OPEN_MPI_ON_THIS_HOST
    hr.start("--test-size=2", "--test-cores=2")


def test_its_ranks_form_one_world_and_one_can_abort_it(hr, program):
    assert sorted_lines(hr("run", "-N2", "-n4", "--taskmap=cyclic", *program)) == FOUR_RANKS
    aborted = hr("run", "-N2", "-n4", *program, "abort", status=42)
    assert "task 2 (host node1) called MPI_Abort with code 42" in aborted.stderr


@debian
def test_a_script_runs_two_programs_with_a_restart_between_them(hr, hello):
    go = hr.cwd / "go"
    job = hr.sh(f"{hello}; until [ -e {go} ]; do sleep 0.1; done; {hello}", nodes=2, ntasks=4)
    await_lines(job, 4)
    hr.kill_manager()
    go.touch()
    assert job.wait().success
    assert sorted(job.output().splitlines()) == sorted(FOUR_RANKS * 2)


@debian
@pytest.mark.parametrize("absent", ["3", "2|3"])
def test_a_task_that_never_joins_does_not_hang_the_rest(hr, hello, absent):
    script = f"case $FLUX_TASK_RANK in {absent}) ;; *) exec {hello};; esac"
    done = hr("run", "-N2", "-n4", "sh", "-c", script, status=None)
    assert done.returncode and "before MPI_Init" in done.stderr


def test_a_program_with_no_shared_pmix_fails_with_the_cure(hr):
    connect = """
import os, socket
socket.create_connection(("127.0.0.1", os.environ["PMIX_SERVER_URI4"].split(":")[-1])).recv(1)
print("alone")
"""
    done = hr("run", "-N1", "-n2", sys.executable, "-c", connect, status=1)
    assert done.stdout == ""
    assert "it has no shared PMIx library; start it with its own mpirun" in done.stderr


def test_a_connection_from_outside_the_job_changes_nothing(hr):
    gate = hr.gate()
    script = f"[ $PMIX_RANK = 1 ] || {{ echo $PMIX_SERVER_URI4; {gate.wait}; }}"
    job = hr.sh(script, nodes=1, ntasks=2)
    with socket.create_connection(("127.0.0.1", await_lines(job)[0].split(":")[-1])) as stranger:
        assert stranger.recv(1) == b""
    gate.open()
    assert job.wait().success


@debian
def test_one_task_runs_an_open_mpi_program_or_its_launcher(hr, hello):
    alone = hr("run", "sh", "-c", f'test -n "$FLUX_JOB_ID" && {hello}')
    assert alone.stdout == "0 of 1, 1 here, sum 0\n"
    pair = hr("run", "-c2", "mpirun.openmpi", "--oversubscribe", "-np", "2", hello)
    assert sorted_lines(pair) == TWO_RANKS


@debian
def test_hostlist_gives_its_own_launcher_a_slot_for_each_core(hr, hello):
    hr("shutdown")
    hr.start("--test-cores=2")
    line = f'mpirun.openmpi --bind-to none --host "$(headrace hostlist -l --slots)" {hello}'
    assert sorted_lines(hr("alloc", "-n2", "sh", "-c", line)) == TWO_RANKS
    assert sorted_lines(hr("run", "-c2", "sh", "-c", line)) == TWO_RANKS


@debian
def test_a_slurm_script_starts_it_with_srun(hr, hello):
    steps = f"srun --mpi=pmix {hello} | sort; srun -n1 {hello}; {hello}"
    # Both nodes are this host, where mpirun would give their shared memory the same name.
    steps += f"; mpirun.openmpi --mca btl self,tcp --mca plm slurm {hello} | sort"
    printed = run_script(hr, f"sbatch -QW -N2 -n4 -o out --wrap '{steps}'; cat out")
    assert printed.splitlines() == [*FOUR_RANKS, *["0 of 1, 1 here, sum 0"] * 2, *FOUR_RANKS]


@pytest.mark.parametrize("size", ["-n1", "-N2"])
def test_its_variables_are_not_passed_to_a_job_that_a_task_submits(hr, size):
    hr.env = {name: value for name, value in hr.env.items() if not name.startswith("OMPI")}
    inner = hr("run", size, "headrace", "submit", "--dry-run", "-n2", "true").stdout
    assert "HEADRACE_URI" in inner and "OMPI_MCA" not in inner and "PMIX" not in inner
