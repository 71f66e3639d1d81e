"""A study on a real Slurm: across allocations, and steered from a login node."""

import json
import re
import shutil
from pathlib import Path

import psutil
import pytest

from support.harness import wait_for_exit
from support.slurm import needs_slurm

pytestmark = needs_slurm

MANUAL = Path(__file__).parents[3] / "docs" / "clusters.md"
# In the first allocation, the last members run until they are told to save their progress.
SIMULATE = """#!/bin/sh
[ $1 -le 296 ] || [ -e saved.$1 ] && exit
trap 'touch saved.$1; exit' TERM
touch waiting.$1; sleep 999 & wait
"""
ONCE = "echo up > {}; [ $HEADRACE_ATTEMPT -gt 1 ] || sleep 999"


def program(hr, name, text):
    (hr.cwd / name).write_text(text)
    (hr.cwd / name).chmod(0o755)


def ask(hr, login, *words):
    return json.loads(hr(*words, "--json", prefix=login).stdout)


def listed(hr, login):
    return ask(hr, login, "jobs", "-a", "--count=0")["jobs"]


def sizes_of_nodes(hr):
    return [(node.ncores, node.ngpus, node.memory) for node in hr.instance.nodes()]


@pytest.fixture(autouse=True)
def site(hr):
    (hr.cwd / "site.toml").write_text("[provider]\npoll = '0.5s'\n")


def sbatch(hr, slurm, command, *options, flags=""):
    start = f"headrace start --provider=slurm --state={hr.state} --config-path=site.toml {flags}"
    script = f"#!/bin/sh\n{start} {command}\n"
    return slurm("sbatch", "--parsable", *options, input=script, env=hr.env, cwd=hr.cwd)


def test_the_manuals_study_finishes_by_itself_after_the_time_limit(hr, slurm, login):
    pipeline, batch, steering = re.findall(
        r"runs it -->\n```sh\n(.*?)```", MANUAL.read_text(), re.S
    )
    program(hr, "pipeline.sh", pipeline)
    program(hr, "study.sbatch", batch)
    program(hr, "simulate", SIMULATE)
    program(hr, "train", "#!/bin/sh\necho $CUDA_VISIBLE_DEVICES > model")
    program(hr, "plot", "#!/bin/sh\ncp model figure")
    (hr.root / "study").symlink_to(hr.state)
    hr.state.mkdir()
    hr.env["HOME"] = str(hr.root)

    first = slurm("sbatch", "--parsable", "-Jstudy", "study.sbatch", env=hr.env, cwd=hr.cwd)
    slurm.until(lambda: len(list(hr.cwd.glob("waiting.*"))) == 4)
    slurm.until(lambda: len(listed(hr, login)) == 301)
    user = hr.spawn(prefix=[*login, "sh", "-ec", steering])
    slurm.until(lambda: len(listed(hr, login)) == 302)
    slurm("scontrol", "update", f"job={first}", "EndTime=now+15")

    _, errors = user.communicate()
    assert user.returncode == 0, errors
    slurm.until(lambda: not slurm.jobs())
    jobs = listed(hr, login)
    assert {job["result"] for job in jobs} == {"COMPLETED"} and len(jobs) == 302
    assert sum(job["attempt"] == 2 for job in jobs) == len(list(hr.cwd.glob("saved.*"))) == 4
    assert (hr.cwd / "figure").read_text().strip().isdigit()
    history = slurm("squeue", "-h", "--states=all", "--name=study", "--sort=i", "-o%T %D")
    assert history.splitlines() == ["TIMEOUT 2", "COMPLETED 2", "CANCELLED 2"]


def test_after_a_kill_the_login_node_serves_until_the_next_allocation(hr, slurm, login):
    up = hr.gate("up")
    sbatch(hr, slurm, f"headrace run sh -c '{ONCE.format(up.path)}'")
    up.path.read_text()
    [job] = listed(hr, login)
    failed = hr.submit("sh", "-c", "[ -e mended ]", prefix=login)
    hr("job", "status", failed, prefix=login, status=1)
    victims = [p for p in hr.processes() if p.environ().keys() & {"SLURM_JOB_ID", "FLUX_JOB_ID"}]
    victims += [p for p in hr.processes() if "headrace.providers.slurm" in " ".join(p.cmdline())]
    for signal in (psutil.Process.suspend, psutil.Process.kill):
        for process in set(victims):
            signal(process)
    slurm.until(lambda: not slurm.jobs())

    why = hr("why", job["id"], prefix=login).stdout
    assert "its allocation ended in attempt 1, and waits for the next allocation" in why
    (hr.cwd / "mended").touch()
    hr("rerun", failed, prefix=login)
    waiter = hr.spawn("job", "status", job["id"], prefix=login)
    sbatch(hr, slurm, "headrace queue drain")
    up.path.read_text()
    assert waiter.wait() == 0
    slurm.until(lambda: not slurm.jobs())
    assert sorted(job["result"] for job in listed(hr, login)) == ["COMPLETED"] * 2 + ["FAILED"]

    pending = hr.submit("true", prefix=login)
    hr("shutdown", prefix=login)
    assert "waits for the next allocation" in hr("why", pending, prefix=login).stdout


def test_a_second_allocation_joins_and_outlives_the_first(hr, slurm, login):
    up, done = hr.gate("up"), hr.gate("done")
    stay = f"sh -c 'echo > {up.path}; {done.wait}'"
    first = sbatch(hr, slurm, stay, "-wn1")
    up.path.read_text()
    manager = ask(hr, login, "uptime")["pid"]
    sbatch(hr, slurm, stay, "-wn2", "--gpus=1", "-t10")
    up.path.read_text()
    assert hr("resource", "info", prefix=login).stdout == "2 Nodes, 4 Cores, 1 GPU\n"
    job = hr.submit("-g1", "sh", "-c", ONCE.format(up.path), prefix=login)
    up.path.read_text()

    slurm("scancel", first)
    wait_for_exit(manager)
    up.path.read_text()
    hr("job", "status", job, prefix=login)
    cut = hr.submit("--no-requeue", "sh", "-c", ONCE.format(up.path), prefix=login)
    up.path.read_text()
    done.open()
    hr("job", "status", cut, prefix=login, status=None)
    assert "its allocation ended, and it has --no-requeue" in hr("why", cut, prefix=login).stdout
    slurm.until(lambda: not slurm.jobs())


def test_a_batch_job_joins_a_manager_on_the_login_node_and_leaves_it_running(hr, slurm, login):
    hr.start(config="[provider]\nlisten = '*'\n", prefix=login)
    manager = ask(hr, login, "uptime")["pid"]
    sbatch(hr, slurm, "headrace run -g1 touch ran", "--gpus=1")
    slurm.until(lambda: not slurm.jobs())
    assert (hr.cwd / "ran").exists()
    after = ask(hr, login, "uptime")
    assert (after["pid"], [agent["host"] for agent in after["agents"]]) == (manager, ["login"])


def test_a_manager_with_only_the_login_node_hands_over(hr, slurm, login):
    up = hr.gate("up")
    job = hr.submit("sh", "-c", ONCE.format(up.path), prefix=login)
    up.path.read_text()
    sbatch(hr, slurm, "headrace queue drain", "-wn2")
    up.path.read_text()
    hr("job", "status", job, prefix=login)
    assert ask(hr, login, "jobs", job)["nodelist"] == "n2"


@pytest.mark.parametrize(
    "options",
    [
        "-N2 --ntasks-per-node=2 -c2 --gpus-per-task=1 --mem-per-gpu=50 -t7",
        "-p gpu --exclusive --gres=gpu:2 --mem=900 --array=3",
        "--gpus=2 --ntasks-per-gpu=1 --hint=nomultithread --mem-per-cpu=30",
    ],
)
def test_the_next_allocation_is_like_this_one_and_a_shutdown_cancels_it(hr, slurm, login, options):
    up = hr.gate("up")
    command = f"headrace submit sh -c '{ONCE.format(up.path)}'"
    first = sbatch(hr, slurm, command, *options.split(), flags="--resubmit 2")
    up.path.read_text()
    sizes = sizes_of_nodes(hr)
    limits = slurm("squeue", "-h", "-o%l %P").splitlines()
    assert len(limits) == 2 and len(set(limits)) == 1
    later = hr.submit("sleep", "999", prefix=login)
    slurm("scancel", first)
    up.path.read_text()
    assert sizes_of_nodes(hr) == sizes
    hr("job", "wait-event", later, "start", prefix=login)
    slurm.until(lambda: len(slurm.jobs()) == 2)
    hr("shutdown", prefix=login)
    slurm.until(lambda: not slurm.jobs())
    assert len(listed(hr, login)) == 2


def test_an_allocation_that_is_too_short_for_every_job_is_not_held_idle(hr, slurm, login):
    submits = "headrace submit -t1h --makes=x true; headrace submit --needs=x true"
    sbatch(hr, slurm, f"sh -c '{submits}'", "-t30", "-Jshort", flags="--resubmit 1")
    slurm.until(lambda: not slurm.jobs())
    history = slurm("squeue", "-h", "--states=all", "--name=short", "--sort=i", "-o%T")
    assert history.split() == ["COMPLETED", "FAILED"]
    assert ["leaving early" in log.read_text() for log in hr.cwd.glob("slurm-*.out")] == [True] * 2
    assert sorted(job["state"] for job in listed(hr, login)) == ["DEPEND", "SCHED"]


def test_resubmit_is_refused_where_it_cannot_work(hr, slurm):
    start = "start", "--provider=slurm", "--resubmit=1"
    assert "--state" in hr.refusal(*start, "true", status=2)
    assert "sbatch" in hr.refusal(*start, f"--state={hr.state}", "true")
    within = [*slurm.prefix, shutil.which("salloc"), "--quiet"]
    assert "sbatch" in hr.refusal(*start, f"--state={hr.state}", "true", prefix=within)


def test_a_default_instance_on_another_host_is_named(hr, slurm, login):
    default = {"HEADRACE_STATE": ""}
    hr("start", "--detach", env=default, prefix=login)
    try:
        warning = hr("jobs", env=default).stderr
    finally:
        hr("shutdown", env=default, prefix=login)
        hr("shutdown", env=default)
    assert "an instance on login" in warning and f"{hr.root}/xdg/headrace/login" in warning
