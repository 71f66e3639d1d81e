import shutil
import subprocess
import sys

from support.harness import await_lines
from support.hosts import needs
from support.paths import ROOT

EXAMPLES = ROOT / "examples"


def test_a_pool_of_workers_grows_on_its_backlog(hr):
    hr.start("--test-cores=4")
    shutil.copytree(EXAMPLES / "worker_pool", hr.cwd, dirs_exist_ok=True)
    (hr.cwd / "todo").mkdir()
    for item in range(24):
        (hr.cwd / "todo" / str(item)).touch()
    job = hr.instance.job(hr("job", "submit", "pool.yaml").stdout.strip())
    assert job.wait().returncode == 0
    assert [held.ncores for held in job.resource_history() if held.event == "grow"][-1] == 4
    workers = [path.read_text() for path in (hr.cwd / "done").iterdir()]
    assert len(workers) == 24 and len(set(workers)) > 1


def test_a_simulation_borrows_storage_for_each_checkpoint(hr):
    shutil.copytree(EXAMPLES / "checkpoints", hr.cwd, dirs_exist_ok=True)
    hr.start("--test-cores=2", config=(hr.cwd / "storage.toml").read_text())
    jobs = [hr.instance.submit(["sh", "simulate.sh", name, "2"]) for name in "ab"]
    for name, job in zip("ab", jobs, strict=True):
        assert job.wait().returncode == 0
        held = [h.pools for h in job.resource_history() if h.event in ("grow", "shrink")]
        assert held == [{"storage": 80}, {}] * 2
        assert (hr.cwd / f"{name}.checkpoint").read_text() == "2\n"


@needs("mpicc.mpich")
def test_an_mpi_program_restarts_at_a_new_size_with_the_right_answer(hr):
    hr.start("--test-size=2", "--test-cores=2")
    source = EXAMPLES / "mpi_restart" / "squares.c"
    subprocess.run(["mpicc.mpich", "-o", hr.cwd / "squares", source], check=True)
    env = hr.env | {"UCX_TLS": "self,sm,tcp", "UCX_NET_DEVICES": "lo"}
    job = hr.instance.submit(["./squares", "160"], ntasks=2, on_resize="restart", env=env)
    assert await_lines(job) == ["2 ranks from step 0"]
    job.grow(1)
    assert (job.wait().returncode, job.info().ntasks) == (0, 3)
    resumed, answer = job.output(attempt=2).splitlines()
    assert resumed.startswith("3 ranks from step ") and not resumed.endswith(" 0")
    assert answer == f"sum {sum(n * n for n in range(160_000))}"


def test_a_malleable_job_yields_and_grows_back(hr):
    script = EXAMPLES / "yielding" / "yielding.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        *("urgent: COMPLETED", "alloc 4", "shrink-request 4", "shrink 1"),
        *("grow-request 1", "grow 4"),
    ]
