"""The same shell commands on a real Slurm and on Headrace must print and do the same.

Both have three nodes of four cores and four GPUs. Ids and hosts differ, so no case prints them.
"""

from unittest import mock

import pytest

from support import slurm as real
from support.hosts import Hosts
from support.slurm_names import start_script

pytestmark = real.needs_slurm

# Slurm's warnings are worded differently, so standard error is left out unless a case asks for it.
PRELUDE = r"""
exec 2>>errors
job() { { echo '#!/bin/bash'; cat; } >job.sh; sbatch -Q -W -t1 -o out -e err "$@" job.sh
        echo "status $?"; cat out; }
show() { for name; do echo "$name=$(printenv SLURM_$name)"; done; }; export -f show
"""

CASES = {
    "variables": r"""
        job -N2 -n3 -c2 --mem=100 --gres=gpu:1 -A physics -J 'a b' <<'END'
        show NNODES JOB_NUM_NODES NTASKS NPROCS CPUS_PER_TASK TASKS_PER_NODE MEM_PER_NODE JOB_NAME
        show CPUS_ON_NODE GPUS_ON_NODE JOB_ACCOUNT PROCID LOCALID NODEID GTIDS JOB_USER SUBMIT_HOST
        show ARRAY_TASK_ID STEP_ID RESTART_COUNT; test "$SLURM_SUBMIT_DIR" = "$PWD" && echo here
END
        job -N2 <<<'show NTASKS TASKS_PER_NODE JOB_CPUS_PER_NODE JOB_NAME CPUS_PER_TASK'
        job -n8 --exclusive <<<'show NNODES TASKS_PER_NODE JOB_CPUS_PER_NODE'
        job -n1 --gpus=2 --cpus-per-gpu=2 <<<'show CPUS_ON_NODE GPUS GPUS_ON_NODE'
    """,
    "directives, variables and flags": r"""
        printf '#!/bin/sh\n#SBATCH -J script -n2 # two\n#SBATCH --chdir=sub -A script\n' >s.sh
        printf 'echo $SLURM_JOB_NAME $SLURM_JOB_ACCOUNT $SLURM_NTASKS ${PWD##*/} "$@"\n' >>s.sh
        printf '#SBATCH -n3\nexit 7\n' >>s.sh; mkdir sub
        export SBATCH_JOB_NAME=var SBATCH_ACCOUNT=var
        id=$(sbatch --parsable -W --job=flag s.sh '{{id}}' -x)
        echo $?; cat sub/slurm-$id.out
        sbatch -W <s.sh | tr -d 0-9
        for bad in -n0 '--mem=1 --mem-per-cpu=1' -N0; do sbatch $bad s.sh || echo refused; done
    """,
    "files": r"""
        echo in >input; echo old >kept; echo old >lost
        id=$(sbatch --parsable -W -J n -o 'f-%A-%a-%9j-%J-%s-%n-%t-%u-%x-%%-%z' -i input --wrap cat)
        cat "f-$id-4294967294-$(printf %09d $id)-$id-batch-0-0-root-n-%-%z"
        sbatch -Q -W -o kept --open-mode=append --wrap 'echo new; echo error >&2'
        sbatch -Q -W -o lost -e other --wrap 'echo new; echo error >&2'; tail kept lost other
    """,
    "arrays and dependencies": r"""
        say='echo $SLURM_ARRAY_TASK_{ID,MIN,MAX,COUNT,STEP}; echo $SLURM_ARRAY_JOB_ID >id'
        say+='; echo $((SLURM_JOB_ID == SLURM_ARRAY_JOB_ID))'
        printf '#!/bin/bash\n%s\n' "$say" >a.sh
        a=$(sbatch --parsable -a '2-6:4%1' a.sh); bad=$(sbatch --parsable --wrap false)
        b=$(sbatch --parsable -a '[2,6]' -d aftercorr:$a -o 'b%2a' \
            --wrap "cat slurm-${a}_\$SLURM_ARRAY_TASK_ID.out")
        job -d "afterok:$a:$b,afternotok:$bad,afterany:${a}_2" <<<'tail b0?'
        test "$(cat id)" = $a && echo same
    """,
    "export": r"""
        export A=1 B=2
        for rule in ALL NONE A ALL,B=3 'C=4,B'; do
            sbatch -Q -W -o out-$rule --export=$rule --wrap 'echo $A,$B,$C' &
        done; wait; tail out-*
    """,
    "steps": r"""
        job -N2 --ntasks-per-node=2 -n4 --gpus-per-node=2 <<'END'
        place='echo $SLURM_{STEP_ID,PROCID,LOCALID,NODEID,NTASKS,NNODES,STEP_TASKS_PER_NODE}'
        srun -l bash -c "$place" | sort
        srun -n2 -m cyclic bash -c 'echo $SLURM_{CPUS_ON_NODE,GPUS_ON_NODE}'
        srun -N1 -n1 --exact --gpus-per-node=1 bash -c 'echo $SLURM_{CPUS_ON_NODE,GPUS_ON_NODE}'
        srun -m cyclic -o 't-%s-%2t-%n' bash -c 'echo $SLURM_PROCID'; tail t-*
        echo fed | srun -n2 cat; echo fed | srun -n2 -l -i 1 cat
        srun -n2 sh -c 'exit $((SLURM_PROCID + 2))'; echo $?
        srun -n5 true; echo $?; srun -N3 true; echo $?
        printf '0,2-3 echo a%%o %%t\n1 echo b\n' >conf; srun -l --multi-prog conf | sort
END
    """,
    "steps side by side": r"""
        mkfifo a b; job -n2 <<'END'
        srun -n1 --exact sh -c 'echo exact >a' & srun -n1 --exact cat a; wait
        srun --mem-per-cpu=1 sh -c 'test $SLURM_PROCID = 1 || { echo >a; cat b; }' & cat a
        srun -n1 --mem-per-cpu=1 --overlap sh -c 'echo overlap >b'; wait
END
    """,
    "srun and salloc by themselves": r"""
        srun -n11 -l printenv SLURM_NTASKS | sort
        srun -N2 --ntasks-per-node=2 bash -c 'show STEP_ID JOB_NAME JOB_CPUS_PER_NODE' | sort -u
        srun -n2 -K bash -c 'test $SLURM_PROCID = 0 && exit 3; sleep 100' || echo ended
        salloc -N2 -n2 bash -c 'show NTASKS NNODES; srun -l printenv SLURM_NODEID | sort; exit 3'
        echo $?; grep -E 'Granted|Relinq' errors | tr -d 0-9
    """,
    "a job submits another": r"""
        job <<'END'
        sbatch -Q -W -n2 -o inner --wrap 'echo $SLURM_NTASKS $((SLURM_JOB_ID > '$SLURM_JOB_ID'))'
        cat inner
END
    """,
}


@pytest.fixture(scope="module")
def cluster():
    hosts, one_thread = Hosts(), real.CONF.replace("ThreadsPerCore=2", "ThreadsPerCore=1")
    try:
        with mock.patch.object(real, "CONF", one_thread), real.Cluster(hosts) as started:
            yield started
    finally:
        hosts.close()


@pytest.mark.parametrize("name", CASES)
def test_both_print_the_same(cluster, hr, name):
    script, theirs = PRELUDE + CASES[name], hr.root / "slurm"
    theirs.mkdir()
    hr.start("--test-size=3", "--test-cores=4", "--test-gpus=4")
    with start_script(hr, script) as ours:
        expected = cluster("bash", "-c", script, cwd=theirs, check=False, input="", timeout=100)
        printed = ours.communicate()[0].strip()
    cluster.clear()
    errors = [path.read_text() for path in sorted(hr.root.glob("*/err*"))]
    assert expected and printed.splitlines() == expected.splitlines(), errors
