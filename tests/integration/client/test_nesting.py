import json
import os
import pty
import re
import signal

import psutil
import pytest

from headrace.errors import FormatError
from headrace.formats.directives import read_directives

from support.harness import await_lines, kill_and_wait, wait_for_exit


@pytest.fixture
def hr(hr):
    return hr.start("--test-size=3", "--test-cores=2")


def batch(hr, script, *flags):
    """Returns the job, whose output is captured."""
    return hr.instance.job(hr("batch", "--output=none", *flags, input=script).stdout.strip())


def test_the_path_of_an_inner_job_begins_with_the_outer_one(hr):
    job = batch(hr, "headrace run -N2 sh -c 'echo $FLUX_JOB_ID_PATH $FLUX_JOB_ID'", "-N2")
    lines = [line.split() for line in hr("job", "attach", job.id).stdout.splitlines()]
    assert [path for path, _ in lines] == [f"/{job.id}/{lines[0][1]}"] * 2


def test_a_script_runs_on_its_own_nodes_and_its_history_stays(hr):
    hr.sh("sleep 999", nodes=1).wait_event("start")
    (script := hr.cwd / "study.sh").write_text(
        "#!/bin/sh\n# flux: -N2 --job-name=ignored\n"
        'echo "$1"; headrace resource info; headrace --parent resource info\n'
        "headrace run -N2 echo {{node.name}} | sort\n"
        "headrace submit --quiet --job-name=late --begin-time=+1s touch late; exit 3\n"
    )
    job = hr.instance.job(
        hr("batch", "--urgency=hold", "--job-name=study", script, "a b").stdout.strip()
    )
    script.unlink()
    job.set_urgency("default")
    assert (job.wait().returncode, job.info().name) == (3, "study")
    assert (hr.cwd / f"flux-{job.id}.out").read_text().splitlines() == [
        *("a b", "2 Nodes, 4 Cores, 0 GPUs", "3 Nodes, 6 Cores, 0 GPUs", "node1", "node2")
    ]
    assert (hr.cwd / "late").exists()
    listed = hr("jobs", "-aRno", "{name} {status}").stdout
    assert listed == f"sh RUN\nstudy FAILED\n\n{job.id}:\nlate COMPLETED\necho COMPLETED\n"
    assert "can only be read" in hr.refusal("proxy", job.id, "headrace", "submit", "true")
    with hr.instance.nested(job) as inner:
        assert inner.last(2)[1].output() == "node1\nnode2\n"
    hr.instance.purge(job)
    assert not list((hr.state / "nested").iterdir())


def test_a_script_that_never_uses_its_instance_starts_none(hr):
    gate = hr.gate()
    job = batch(hr, f"echo $HEADRACE_URI; {gate.wait}; exit 3")
    (uri,) = await_lines(job)
    assert [child.name() for child in psutil.Process(hr.agent_pid(0)).children()] == ["script"]
    assert hr("jobs", "-Rno", "{name}").stdout == "batch\n"
    gate.open()
    assert job.wait().returncode == 3
    assert not (hr.state / "nested").exists()
    assert not os.path.lexists(os.path.dirname(uri.removeprefix("local://")))
    assert "if it has used it" in hr.refusal("proxy", job.id, "true")


def test_commands_that_race_to_be_first_share_one_instance(hr):
    job = batch(hr, "for n in 1 2 3; do (setsid -w headrace run true) & done; wait")
    assert job.wait().success
    with hr.instance.nested(job) as inner:
        assert [info.success for info in inner.jobs(states=["inactive"])] == [True] * 3


def test_a_visitor_starts_the_instance_and_the_job_waits_for_its_jobs(hr):
    script, inside = hr.gate("script"), hr.gate("inside")
    job = batch(hr, f"echo up; {script.wait}")
    await_lines(job)
    kill_and_wait(hr.instance.uptime()["pid"])
    with hr.instance.nested(job) as inner:
        inner.submit(["sh", "-c", f"{inside.wait}; touch made"], cwd=hr.cwd)
    script.open()
    inside.open()
    assert job.wait().success and (hr.cwd / "made").exists()


def test_a_script_may_first_use_its_instance_as_it_is_ended(hr):
    script = "trap 'headrace resource info; exit' TERM; echo up; while :; do sleep 0.1; done 2>&-"
    job = batch(hr, script)
    await_lines(job)
    hr("job", "kill", job.id)
    assert job.wait().returncode in (143, -15)
    assert " GPUs" in job.output()


def test_a_leader_that_dies_fails_its_job(hr):
    job = batch(hr, "headrace run echo up; exec sleep 999")
    await_lines(job)
    children = psutil.Process(hr.agent_pid(0)).children()
    (leader,) = (c for c in children if "headrace.client.nesting" in " ".join(c.cmdline()))
    kill_and_wait(leader.pid)
    assert not job.wait().success
    assert "its instance on node0 failed" in job.why()


def test_an_instance_gets_just_the_slots_and_gpus_of_its_job(hr):
    hr("shutdown")
    hr.start("--test-size=1", "--test-cores=4", "--test-gpus=2")
    hr.sh("sleep 999", gpus_per_task=1).wait_event("start")
    line = "headrace resource info; headrace run -g1 printenv CUDA_VISIBLE_DEVICES; "
    line += "headrace run -n3 true"
    done = hr("alloc", "-c2", "-g1", "sh", "-c", line, status=1)
    assert done.stdout == "1 Node, 2 Cores, 1 GPU\n1\n" and "the instance has 2" in done.stderr


def test_an_instance_gets_the_pools_of_its_job_and_the_properties_of_its_nodes(hr):
    hr("shutdown")
    hr.start(config='[resources]\npools = { matlab = 4 }\nproperties = { ssd = "2", big = "0" }')
    line = "headrace run --resource matlab=2 --requires ssd echo {{node.name}}; "
    line += "headrace run --resource matlab=3 true; headrace run --requires big true"
    job = batch(hr, line, "-N2", "--requires=not big", "--resource=matlab=2")
    job.wait()
    assert job.output() == "node2\n"
    with hr.instance.nested(job) as inner:
        assert len(inner.last(3)) == 1
        assert [node.properties for node in inner.nodes()] == [[], ["ssd"]]


def test_a_cancel_leaves_nothing_at_any_depth(hr):
    other = hr.sh("exec sleep 999")  # a fork could come after the count
    other.wait_event("start")
    before = {process.pid for process in hr.processes()}
    fifo = hr.gate().path
    (hr.cwd / "inner.sh").write_text(
        f'headrace run -N2 sh -c \'trap "" TERM; setsid sleep 999 & '
        f"[ $FLUX_TASK_RANK = 0 ] || echo > {fifo}; wait'"
    )
    job = batch(hr, "headrace batch -N2 inner.sh; sleep 999", "-N2")
    fifo.read_text()
    tree = hr.json("jobs", "-R", "--json", job.id)
    assert tree["jobs"][0]["jobs"][0]["name"] == "sh"
    path = f"{job.id}/{tree['jobs'][0]['jobid']}"
    assert "depth 2" in hr("proxy", path, "headrace", "uptime").stdout
    job.cancel()
    assert job.wait().result == "CANCELED"
    assert {process.pid for process in hr.processes()} <= before
    assert other.info().running
    assert hr("proxy", path, "headrace", "jobs", "-no", "{name}").stdout == ""


def test_the_warning_reaches_the_script_and_its_job_once_each(hr):
    inner = 'trap "echo job" USR1; trap exit ALRM; echo up; while :; do sleep 0.1; done 2>/dev/null'
    script = (
        f"trap 'echo script' USR1; headrace run sh -c '{inner}' & while :; do wait && break; done"
    )
    job = batch(hr, script, "-t1h", "--signal=USR1@59m")
    await_lines(job)
    job.update(duration="59m")
    assert sorted(await_lines(job, 3)) == ["job", "script", "up"]
    assert job.info().running
    job.update(duration=job.resources().core_seconds + 1)
    assert job.wait().result == "TIMEOUT"
    assert sorted(job.output().split()) == ["job", "script", "up"]


@pytest.mark.parametrize(
    ("sender", "name"), [("kill", "INT"), ("kill", "XCPU"), ("warning", "QUIT")]
)
def test_a_signal_for_the_script_leaves_it_its_nodes(hr, name, sender):
    script = f"trap 'go=1' {name}; echo up; until [ $go ]; do sleep 0.1; done; "
    script += "headrace run -N2 echo ran"
    job = batch(hr, script, "-N2", "-t1h", f"--signal={name}@50m" if sender == "warning" else "-x")
    await_lines(job)
    job.update(duration="49m") if sender == "warning" else hr("job", "kill", "-s", name, job.id)
    assert job.wait().success
    assert job.output() == "up\nran\nran\n"


@pytest.mark.parametrize("retries", [0, 1])
def test_a_watchdog_that_dies_fails_the_attempt(hr, retries):
    script = "headrace run -N2 true; echo up; [ $HEADRACE_ATTEMPT = 2 ] || sleep 999"
    job = batch(hr, script, "-N2", f"--retries={retries}")
    await_lines(job)
    (watchdog,) = psutil.Process(hr.agent_pid(1)).children()
    kill_and_wait(watchdog.pid)
    info = job.wait()
    assert (info.success, info.attempt) == (bool(retries), 1 + retries)
    assert retries or "lost node1 (rank 1), whose watchdog exited with code 137" in job.why()


def test_an_inner_agent_that_is_stopped_is_replaced(hr):
    gate = hr.gate()
    job = batch(hr, f"{gate.wait}; headrace run -N2 true", "-N2")
    with hr.instance.nested(job) as inner:
        os.kill(pid := inner.uptime()["agents"][1]["pid"], signal.SIGTERM)
    wait_for_exit(pid)
    gate.open()
    assert job.wait().success


def test_an_ended_instance_remembers_all_its_nodes_and_shows_its_jobs(hr):
    job = batch(hr, "headrace run -N3 true", "-N3")
    job.wait()
    assert hr("proxy", job.id, "headrace", "hostlist", "instance").stdout == "node[0-2]\n"
    simulated = hr("proxy", job.id, "headrace", "simulate", "--history", "--json").stdout
    assert json.loads(simulated)["jobs"] == 1
    assert hr("jobs", "-Rno", "{name}", job.id).stdout == f"batch\n\n{job.id}:\ntrue\n"


def test_the_jobs_of_a_killed_instance_end_with_the_job_that_held_it(hr):
    job = batch(hr, "headrace run sh -c 'echo up; sleep 999'")
    await_lines(job)
    kill_and_wait(hr.agent_pid(0))
    outer = job.wait()
    with hr.instance.nested(job) as inner:
        assert inner.last(1)[0].info().t_inactive == outer.t_cleanup


def test_an_earlier_attempt_can_be_read_by_its_state(hr):
    script = "headrace submit --job-name=try$HEADRACE_ATTEMPT sleep 999; echo up; "
    script += "[ $HEADRACE_ATTEMPT = 1 ] && sleep 999; headrace cancel --all"
    job = batch(hr, script, "--retries=1")
    await_lines(job, 2)
    kill_and_wait(hr.agent_pid(0))
    job.wait()
    state = {"HEADRACE_STATE": str(hr.state / "nested" / f"{job.id.dec}.1")}
    name, ended = hr("jobs", "-ano", "{name} {t_inactive}", env=state).stdout.split()
    assert name == "try1" and float(ended) <= job.wait_event("requeue").timestamp


def test_inner_jobs_have_the_time_that_the_allocation_has_left(hr):
    job = hr.instance.job(hr("alloc", "--bg", "-t1h").stdout.strip())
    with hr.instance.nested(job) as inner:
        unlimited = inner.submit(["sleep", "999"])
        unlimited.wait_event("start")
        assert unlimited.info().expiration == job.info().expiration
        assert "the instance ends in" in hr.refusal("proxy", job.id, "headrace submit -t2h true")
        job.update(duration="3h")
        unlimited.wait_event("resource-update")
        assert 7200 < int(hr("proxy", job.id, "headrace", "job", "timeleft").stdout) <= 10800
        assert unlimited.info().expiration == job.info().expiration
        inner.shutdown()
    assert job.wait().success


def test_a_nested_manager_is_revived_like_any_other(hr):
    gate = hr.gate()
    job = batch(
        hr, f"headrace run -N2 sh -c 'echo up; [ $FLUX_TASK_RANK = 0 ] || {gate.wait}'", "-N2"
    )
    await_lines(job, 2)
    with hr.instance.nested(job) as inner:
        kill_and_wait(inner.uptime()["pid"])
    gate.open()
    assert job.wait().success


def test_alloc_has_a_terminal(hr):
    ours, theirs = pty.openpty()
    process = hr.spawn(
        "alloc", "-N2", "sh", stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True
    )
    os.close(theirs)
    seen = b""

    def type_and_await(keys, pattern):
        nonlocal seen
        os.write(ours, keys)
        while not re.search(pattern, seen):
            seen += os.read(ours, 4096)

    type_and_await(b"", rb"[#$] $")
    type_and_await(
        b"stty size; headrace resource info; sh -c 'echo as$((1))eep; exec sleep 999'\n", b"as1eep"
    )
    type_and_await(b"\x03", rb"as1eep(?s:.*)[#$] $")
    os.write(ours, b"exit 7\n")
    assert process.wait() == 7
    assert b"24 80" in seen and b"2 Nodes, 4 Cores" in seen
    os.close(ours)


@pytest.mark.parametrize(
    "content",
    [
        b"#!/bin/sh\r\n#flux: -n2\r\nheadrace resource info\r\n",
        b"\xef\xbb\xbf#!/bin/sh\n#flux: -n2\nheadrace resource info\n",
        b"##flux: -n4\n#flux: -n2\n\n## flux: -n5\nheadrace resource info # caf\xe9",
        "#flux: -n2\nheadrace resource info\n".encode("utf-16"),
    ],
)
def test_a_script_runs_however_it_was_saved(hr, content):
    (hr.cwd / "job.sh").write_bytes(content)
    hr("batch", "--wait", "--output=out", "job.sh")
    assert (hr.cwd / "out").read_text() == "1 Node, 2 Cores, 0 GPUs\n"


def test_what_cannot_be_a_batch_job_is_refused(hr):
    assert "stdin: line 2: not offered: --frob" in hr.refusal("batch", input="\n#flux: --frob\nls")
    assert "give --wrap" in hr.refusal("batch", "/bin/true")
    assert "is empty" in hr.refusal("batch", input="")
    assert "unknown key x" in hr.refusal("batch", "--conf=x=1", "--wrap", "true")
    for command in (("batch", "--wrap"), ("alloc",)):
        refusal = hr.refusal(*command, "--conf=scheduler.policy=nope", "true")
        assert "scheduler.policy: there is no scheduling policy 'nope'" in refusal
    assert "holds no instance" in hr.refusal("proxy", hr.sh("true").id, "true")
    document = json.loads(hr("batch", "--dry-run", "--wrap", "echo", "a b").stdout)
    assert document["attributes"]["system"]["files"]["script"]["data"] == "#!/bin/sh\necho 'a b'\n"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("#FLUX: -N4  # nodes\n# a remark\n#FLUX: --a='x # y' -b#c", ["-N4", "--a=x # y", "-b#c"]),
        ("-- flux: -N1\n-- flux: # -N8", ["-N1"]),
        ("# flux: --n='''It's a \"job\"'''", ['--n=It\'s a "job"']),
        ('# flux: --c="""\n# flux: [a]\n# flux:   b = "c"\n# flux: """', ['--c=[a]\n  b = "c"\n']),
        ('def f():\n    """\n    flux: -N4\n    """\n    print("flux: done")', ["-N4"]),
    ],
)
def test_directives_follow_rfc_36(script, words):
    assert [word for _, found in read_directives(script) for word in found] == words


@pytest.mark.parametrize(
    "script", ["#flux: -N1\nls\n#flux: -n2", "#flux: -N1\n\n# flux: -n2", "\n\n#flux: --a='b"]
)
def test_a_misplaced_or_malformed_directive_is_refused_with_its_line(script):
    with pytest.raises(FormatError, match="line 3: "):
        read_directives(script)
