"""squeue, sinfo, scancel and scontrol must print and do the same on a real Slurm and on Headrace.

The tests' Slurm has no accounting database, so sacct is not compared.
"""

from support import slurm as real
from support.slurm_names import start_script

pytestmark = real.needs_slurm

CONFIG = """
[queues.main]
[policy.jobspec.defaults.system]
queue = "main"
"""

# Both count ids from 1. Arrays come last, since Slurm numbers their jobs only as they start.
SCRIPT = r"""
exec 2>>errors
try() { echo "== $*"; "$@"; echo "status $?"; }
await() { until [ "$(squeue -h -t all -j $1 -o %t | sort -u)" = $2 ]; do sleep 0.1; done; }
fields() { scontrol -o show $1 | tr ' ' '\n' | grep -E "^($2)="; }
try sinfo -p main -o '%9P %.5a %.10l %.6D %.6t %F'
try sinfo -h -p main -O Partition:8,Available:.6,Nodes:.3
sinfo -p main | head -1; sinfo -p main -s | head -1 | tr -s ' '
fields 'partition main' 'PartitionName|Default|MaxTime|State|TotalNodes'
try scontrol show hostnames 'a[08-10],b'
try scontrol show hostlist a3,a1,a2
try scontrol show hostlistsorted a3,a1,a2
try squeue

sbatch -Q -H -J a-rather-long-name -t 1-2 -N2 -n4 --mem=200 --comment=hi --wrap true
sbatch -Q -J after -t 90 -d afterok:1 --wrap true
sbatch -Q -J later -t 5 --begin=now+1hour --wrap true
sbatch -Q -J bad --wrap 'exit 3'; await 4 F
until squeue -h -j2 -o %r | grep -q Dependency; do sleep 0.1; done
try squeue -S i
squeue -l -S -i | tail -n+2
try squeue -j 1 -o '%i|%5j|%.5u|%T|%l|%L|%D|%C|%m|%k|%S|%N|%K|%F|%Z'
try squeue -h -n after,later -S j -O JobID:4,Name,TimeLimit:.9,StateCompact:.3
try squeue -h -t failed -o '%i %t %R'
try squeue -h -j 4
try squeue -j 99
try squeue -t nope
fields 'job 1' 'JobId|JobName|UserId|JobState|Reason|TimeLimit|Partition|NumTasks|Comment|StdOut'
fields 'job 4' 'JobState|Reason|ExitCode|Restarts|BatchFlag|WorkDir'
try scontrol show job 99

try scontrol update JobId=3 TimeLimit=2:00:00 JobName=renamed Comment=new
try scontrol uhold 3
try squeue -h -j 3 -o '%j %l %k %r'
try scontrol hold 99
try scontrol release 1
await 2 CD
try scancel 99
try scancel
try scancel --name renamed
await 3 CA

cat >trapping.sh <<'END'
#!/bin/bash
trap 'echo script >>signals' USR1
srun -n1 bash -c 'trap "echo step >>signals" USR1; touch ready; while :; do sleep 0.1; done' &
while kill -0 $!; do wait $!; done
echo after the step >>signals; sleep 999
END
sbatch -Q trapping.sh
heard() { until grep -q "$1" signals; do sleep 0.1; done; }
until [ -e ready ]; do sleep 0.1; done
squeue -h -s -o '%i %j' | grep -v batch
try scancel -s USR1 5; heard step
try scancel -b -s USR1 5; heard script
try scancel 5.0; heard after
cat signals
try scancel 5; await 5 CA

sbatch -Q -H --array=1-6%2 --wrap true
try squeue -h -o '%i %K %t'
try scancel '6_[2-3]' 6_6
try squeue -h -r -o '%i %F %K'
try scancel -u root
try squeue -h
"""


def test_a_session(hr, slurm_cluster):
    (theirs := hr.root / "slurm").mkdir()
    hr.start("--test-size=3", "--test-cores=4", config=CONFIG)
    with start_script(hr, SCRIPT) as ours:
        expected = slurm_cluster("bash", "-c", SCRIPT, cwd=theirs).replace(str(theirs), str(hr.cwd))
        printed = ours.communicate()[0].strip()
    assert printed.splitlines() == expected.splitlines(), (hr.cwd / "errors").read_text()
