"""Slurm's scripts under `batch`, and what of sbatch and srun needs no real Slurm to judge."""

import json

import pytest

from support.harness import BIN
from support.slurm_names import run_script


def test_an_array_and_its_inner_jobs_have_slurms_variables(hr):
    script = (
        "#!/bin/bash -l\n"
        "#SBATCH --array=3,7 --output=%x.%A_%a -J sweep -c1 --mail-type=END --mail-user=me\n"
        'echo "$SLURM_JOB_ID $SLURM_CPUS_PER_TASK $SLURM_SUBMIT_DIR $LINENO"\n'
        "headrace run printenv SLURM_ARRAY_TASK_ID; srun printenv SLURM_STEP_ID\n"
    )
    env = {"PATH": f"{BIN}:{hr.env['PATH']}"}
    assert hr("batch", "--wait", input=script, env=env).stderr.count("no mail is sent") == 1
    for number, index in ((2, 3), (1, 7)):
        assert (hr.cwd / f"sweep.1_{index}").read_text() == f"{number} 1 {hr.cwd} 3\n{index}\n0\n"


def test_a_script_that_needs_its_id_has_one_without_directives(hr):
    hr("batch", "--wait", "--output=out", input='echo "/scratch/$SLURM_JOB_ID"')
    assert (hr.cwd / "out").read_text() == "/scratch/1\n"


def test_the_command_line_and_flux_directives_come_first(hr):
    def jobspec(script, *flags):
        return json.loads(hr("batch", "--dry-run", *flags, input=script).stdout)

    def size(script, *flags):
        return jobspec(script, *flags)["resources"][0]

    assert size("#SBATCH -n2\nls", "-n3")["count"] == 3
    assert size("#SBATCH -n2\n#flux: -t1\nls")["count"] == 1
    assert size("#SBATCH -N2\nls")["exclusive"]
    script = "#SBATCH -J a -p short -t 10:30 -o o -D /tmp --open-mode=append\nls"
    system = jobspec(script, "--job-name=b", "--output=none", "--env=A=1")["attributes"]["system"]
    assert (system["job"]["name"], system["queue"], system["duration"]) == ("b", "short", 630)
    assert (system["cwd"], system["environment"]["A"]) == ("/tmp", "1")
    assert system["shell"]["options"]["output"] == {"mode": "append"}


def test_a_job_does_not_run_if_held_or_if_its_dependency_failed(hr):
    hr("batch", "--wait", input="#SBATCH -J bad\nfalse", status=1)
    hr("batch", "--wait", input="#SBATCH -d afterok:1\ntouch ran", status=1)
    hr("batch", input="#SBATCH --hold\ntouch ran")
    assert hr.instance.job("slurm:3").info().urgency == 0
    assert not (hr.cwd / "ran").exists()
    assert "line 2: #SBATCH --reservation" in hr.refusal("batch", input="\n#SBATCH --reserv=x\nls")


@pytest.mark.parametrize(("scope", "warned"), [("B:", "script"), ("", "step")])
def test_the_warning_reaches_the_script_or_its_steps(hr, scope, warned):
    """Shortening the limit brings the warning on once both are ready, and then the end."""
    (hr.cwd / "job").write_text(f"""#!/bin/bash
        #SBATCH --signal={scope}USR1@600 -t 60 -o out
        trap 'echo script; echo >got' USR1; trap 'echo TERM; exit' TERM
        srun sh -c 'trap "echo step; echo >got" USR1; echo >ready; while :; do sleep 0.1; done' &
        while :; do wait; done
    """)
    run_script(
        hr,
        """mkfifo ready got; sbatch job; cat ready; headrace update slurm:1 duration=5m; cat got
        for s in $(seq 2 2 200); do headrace update slurm:1 duration=${s}s && break; done
        headrace job status slurm:1""",
    )
    words = set((hr.cwd / "out").read_text().split())
    assert words & {"script", "step", "TERM"} == {warned, "TERM"}
    assert hr.instance.job("slurm:1").info().result == "TIMEOUT"


def test_a_client_may_name_a_missing_folder_and_remove_the_variables(hr):
    (hr.cwd / "job").write_text("""#!/bin/bash
        #SBATCH -c2 -o logs/%j/out
        unset ${!SLURM_JOB_C*} ${!SLURM_C*} ${!SLURM_N*}; srun -c2 printenv SLURM_STEP_ID
        unset ${!SLURM_*}; srun printenv SLURM_JOB_ID; sbatch -H --wrap true
    """)
    script = "umask 7; sbatch -QW job; cat logs/1/out; stat -c %a logs logs/1"
    printed = run_script(hr.start("--test-size=1", "--test-cores=3"), script)
    assert printed.splitlines() == ["0", "2", "Submitted batch job 3", "770", "770"]


def test_a_step_joins_a_job_from_outside(hr):
    printed = run_script(
        hr.start("--test-size=2", "--test-cores=2"),
        """salloc -Q --no-shell -N2 -n4; srun --jobid=1 --overlap -r1 -n1 printenv SLURMD_NODENAME
        srun --jobid=1 -d singleton true; srun --jobid=9 true""",
    )
    assert printed.splitlines() == [
        "node1",
        "srun: error: --dependency is for a job, and this is a step of one",
        "srun: error: Invalid job id specified: 9",
    ]
