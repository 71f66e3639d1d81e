import json
import os
import pty
import re

import pytest
from harness import await_lines, kill_and_wait

from headrace.errors import FormatError
from headrace.formats.directives import read_directives


@pytest.fixture
def hr(hr):
    return hr.start("--test-size=3", "--test-cores=2")


def batch(hr, script, *flags):
    """Returns the job, whose output is captured."""
    return hr.instance.job(hr("batch", "--output=none", *flags, input=script).stdout.strip())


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


def test_an_instance_gets_just_the_slots_and_gpus_of_its_job(hr):
    hr("shutdown")
    hr.start("--test-size=1", "--test-cores=4", "--test-gpus=2")
    hr.sh("sleep 999", gpus_per_task=1).wait_event("start")
    line = "headrace resource info; headrace run -g1 printenv CUDA_VISIBLE_DEVICES; "
    line += "headrace run -n3 true"
    done = hr("alloc", "-c2", "-g1", "sh", "-c", line, status=1)
    assert done.stdout == "1 Node, 2 Cores, 1 GPU\n1\n" and "the instance has 2" in done.stderr


def test_a_cancel_leaves_nothing_at_any_depth(hr):
    other = hr.sh("sleep 999")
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
