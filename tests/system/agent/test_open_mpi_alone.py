"""Open MPI 4 has a component for Flux, which FLUX_JOB_ID must not wake."""

import subprocess
from pathlib import Path

from support.harness import sorted_lines
from support.hosts import needs

AS_ROOT_ON_THIS_HOST = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


@needs("mpicc.openmpi", "mpirun.openmpi")
def test_one_task_runs_an_open_mpi_program_or_its_launcher(hr):
    source = Path(__file__).with_name("hello.c")
    subprocess.run(["mpicc.openmpi", "-o", hr.cwd / "hello", source], check=True)
    hr.env |= AS_ROOT_ON_THIS_HOST
    hr.start("--test-size=1", "--test-cores=2")
    alone = hr("run", "sh", "-c", 'test -n "$FLUX_JOB_ID" && ./hello')
    assert alone.stdout == "0 of 1, 1 here, sum 0\n"
    pair = hr("run", "-c2", "mpirun.openmpi", "--oversubscribe", "-np", "2", "./hello")
    assert sorted_lines(pair) == [f"{rank} of 2, 2 here, sum 1" for rank in range(2)]


def test_what_keeps_it_alone_is_not_passed_to_a_job_that_it_submits(hr):
    inner = hr("run", "headrace", "submit", "--dry-run", "-n2", "true").stdout
    assert "HEADRACE_URI" in inner and "OMPI_MCA" not in inner
