import subprocess
import sys
from pathlib import Path

import pytest

from support.harness import await_lines, sorted_lines
from support.hosts import needs

mpich = needs("mpicc.mpich")
ON_THIS_HOST = {"UCX_TLS": "self,sm,tcp", "UCX_NET_DEVICES": "lo"}
PMI_CLIENT = """
import os, socket, sys
wire = socket.socket(fileno=int(os.environ["PMI_FD"])).makefile("rw")
rank, size = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
def ask(line):
    print(line, file=wire, flush=True)
    return wire.readline().rstrip().rpartition("value=")[2]
ask("cmd=init pmi_version=1 pmi_subversion=1")
for turn in range(3):
    ask(f"cmd=put kvsname=k key={turn}-{rank} value=from {rank}")
    if (turn, rank) == (1, 0) and sys.argv[1:]:
        print("waiting", flush=True)
        open(sys.argv[1]).read()
    ask("cmd=barrier_in")
    assert ask(f"cmd=get kvsname=k key={turn}-{size - 1 - rank}") == f"from {size - 1 - rank}"
assert "rc=-1" in ask("cmd=get kvsname=k key=nothing")
mapping = ask("cmd=get kvsname=k key=PMI_process_mapping")
ask("cmd=finalize")
print(mapping)
"""


def compiled(directory, compiler):
    subprocess.run(
        [compiler, "-o", directory / "hello", Path(__file__).with_name("hello.c")], check=True
    )
    return directory / "hello"


@pytest.fixture(scope="module")
def hello(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("mpi"), "mpicc.mpich")


@pytest.fixture(autouse=True)
def two_nodes(hr):
    hr.env |= ON_THIS_HOST
    hr.start("--test-size=2", "--test-cores=2")


@mpich
@pytest.mark.parametrize("flags", [[], ["--taskmap=cyclic"]])
def test_an_mpich_program_runs_over_two_nodes(hr, hello, flags):
    done = hr("run", "-N2", "-n4", *flags, hello)
    assert sorted_lines(done) == [f"{rank} of 4, 2 here, sum 6" for rank in range(4)]


@mpich
@pytest.mark.parametrize(
    ("how", "status", "words"),
    [("abort", 42, "called MPI_Abort with code 42"), ("leave", 1, "exited before MPI_Finalize")],
)
def test_one_rank_brings_the_job_down(hr, hello, how, status, words):
    assert (
        f"task 2 (host node1) {words}" in hr("run", "-N2", "-n4", hello, how, status=status).stderr
    )


@mpich
@pytest.mark.parametrize("absent", ["3", "2|3"])
def test_a_task_that_never_joins_does_not_hang_the_rest(hr, hello, absent):
    script = f"case $FLUX_TASK_RANK in {absent}) ;; *) exec {hello};; esac"
    done = hr("run", "-N2", "-n4", "sh", "-c", script, status=None)
    assert done.returncode and "before MPI_Init" in done.stderr


@pytest.mark.parametrize(
    ("taskmap", "mapping"), [("block", "(vector,(0,2,2))"), ("cyclic", "(vector,(0,2,1),(0,2,1))")]
)
def test_barriers_carry_keys_through_a_restart(hr, taskmap, mapping):
    gate = hr.gate()
    job = hr.instance.submit(
        [sys.executable, "-c", PMI_CLIENT, gate.path], nodes=2, ntasks=4, taskmap=taskmap
    )
    await_lines(job)
    hr.kill_manager()
    gate.open()
    assert job.wait().success
    assert job.output().split() == ["waiting", *[mapping] * 4]


def test_exit_on_error_reports_the_task_at_fault(hr):
    script = "[ $FLUX_TASK_RANK = 2 ] && kill -SEGV $$; sleep 999"
    done = hr("run", "-n4", "-o", "exit-on-error", "sh", "-c", script, status=139)
    assert "task 2 (host node1) exited with code 139 (Segmentation fault)" in done.stderr


def test_exit_timeout_counts_from_the_first_exit_on_any_node(hr):
    script = "[ $FLUX_TASK_RANK = 1 ] || sleep 999"
    done = hr("run", "-N2", "-o", "exit-timeout=0.2s", "sh", "-c", script, status=143)
    assert "exit-timeout" in done.stderr


def test_the_warning_comes_before_the_limit(hr):
    job = hr.sh(
        "trap 'echo warned; exit 0' USR2; echo up; sleep 999 & wait",
        time_limit="1h",
        signal="USR2@10m",
    )
    await_lines(job)
    job.update(duration="10m")
    assert (job.wait().success, job.output()) == (True, "up\nwarned\n")


def test_tasks_meet_where_torch_would_look(hr):
    program = """
import os, socket, time
e = os.environ
address = e["MASTER_ADDR"], int(e["MASTER_PORT"])
if e["RANK"] == "0":
    with socket.create_server(address) as server:
        for _ in range(int(e["WORLD_SIZE"]) - 1):
            server.accept()
else:
    while socket.socket().connect_ex(address):
        time.sleep(0.01)
print(*(e[name] for name in ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK")))
"""
    done = hr("run", "-N2", "-n4", "--taskmap=cyclic", sys.executable, "-c", program)
    assert sorted_lines(done) == ["0 0 2 0", "1 0 2 1", "2 1 2 0", "3 1 2 1"]


def test_the_surrounding_managers_variables_are_not_passed_on(hr):
    around = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "9", "PMI_FD": "9", "PMIX_RANK": "1"}
    around |= dict.fromkeys(("PBS_JOBID", "PBS_NODEFILE", "PBS_ENVIRONMENT", "PBS_O_WORKDIR"), "x")
    names = [line.partition("=")[0] for line in hr("run", "env", env=around).stdout.splitlines()]
    foreign = "SLURM", "PBS", "PMI", "RANK", "MASTER_"
    assert [name for name in names if name.startswith(foreign)] == ["PBS_O_WORKDIR"]


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ("instance", "node[0-1]"),
        ("-e -d, avail a[9-10]", "node0,node1,a9,a10"),
        ("--slots instance", "node0:2,node1:2"),
        ("--slots -x0 avail", "node1:2"),
        ("-u a10 a9 a10", "a[9-10]"),
        ("-i a[1-3] a[2-5]", "a[2-3]"),
        ("-m a[1-3] a2", "a[1,3]"),
        ("-X a[1-3] a[2-4]", "a[1,4]"),
        ("-x 0 -x a4 -L-1 a[1-4]", "a3"),
        ("--nth=-1 a[1-4]", "a4"),
        ("-c -f foo bar", "2"),
        ("-F a3 a[1-4]", "2"),
    ],
)
def test_hostlist(hr, arguments, printed):
    assert hr("hostlist", *arguments.split()).stdout == printed + "\n"
