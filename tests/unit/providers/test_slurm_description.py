"""Spellings of scontrol and sbatch that the tests' own Slurm does not show."""

import pytest

from headrace.providers.slurm.description import gpus_in, read_jobs
from headrace.providers.slurm.successor import directives_in, options_of

JOB = """\
JobId=81 JobName=my study Partition=no
   Account=physics QOS=(null)
   TimeLimit=1-00:00:00 TimeMin=N/A
   Partition=gpu AllocNode:Sid=login:7
   NodeList=g[1-2]
   NumNodes=2 NumCPUs=16 NumTasks=4 CPUs/Task=4 ReqB:S:C:T=0:0:*:*
     Nodes=g[1-2] CPU_IDs=0-3,8-11 Mem=1536 GRES={gres}
   MinCPUsNode=4 MinMemoryNode=1.50G MinTmpDiskNode=0
   Command=/home/me/study.sbatch NumNodes=9
   WorkDir=/home/me/a b
   StdErr=/home/me/81/run811-81.out
   StdOut=/home/me/81/run811-81.out
   TresPerNode=gres/nvme:100
   TresPerTask=cpu=4,gres/gpu:a100=1
"""


@pytest.mark.parametrize(
    ("detail", "gres", "gpus"),
    [
        ("", "", 0),
        ("gpu:0", "", 0),
        ("nvme:100", "", 0),
        ("gpu:a100:2(IDX:0,3),gpu:v100:1(IDX:1)", "gpu:a100:2,gpu:v100:1", 3),
        ("gpu:1g.5gb:2(IDX:0-1),nvme(CNT:100)", "gpu:1g.5gb:2,nvme:100", 2),
        ("gpu(CNT:2)", "gpu:2", 2),
    ],
)
def test_a_step_asks_for_all_that_a_node_with_gpus_was_given(detail, gres, gpus):
    [job] = read_jobs(JOB.format(gres=detail))
    assert job.shares == [("g[1-2]", 1536, gres)] and gpus_in(gres) == gpus


def test_the_next_job_asks_for_what_this_one_shows():
    [job] = read_jobs(JOB.format(gres=""))
    assert set(options_of(job.fields)) == {
        *("--job-name=my study Partition=no", "--account=physics", "--partition=gpu"),
        *("--time=1-00:00:00", "--nodes=2", "--ntasks=4", "--cpus-per-task=4", "--mem=1536"),
        *("--gres=nvme:100", "--gpus-per-task=a100:1"),
        *("--chdir=/home/me/a b", "--output=/home/me/81/run811-%j.out"),
    }


def test_the_next_job_has_the_directives_that_are_not_for_the_first_alone():
    script = "#!/bin/sh\n#SBATCH -a 1-9 -N2 --hold\n\n#SBATCH --wait-all-nodes=1\nls\n#SBATCH -n9"
    words = [line.split()[1:] for line in directives_in(script)]
    assert words == [["-N2"], ["--wait-all-nodes=1"]]
