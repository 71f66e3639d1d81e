"""`headrace logs` and `Job.logs`, with real files and agents."""

import os

import pytest

from headrace.client.instance import pool_of
from headrace.client.logs.pages import read_log
from headrace.errors import FormatError, RefusedError
from headrace.protocol.requests import ReadOutput

from support.harness import sorted_lines
from support.hosts import needs

PLACES = pytest.mark.parametrize("place", [{}, {"output": "out.{{id}}"}], ids=["captured", "file"])


def finished(hr, *arguments):
    job = hr.submit(*arguments)
    hr("job", "status", job, status=None)
    return job


def numbers(first, last):
    return "".join(f"{n}\n" for n in range(first, last + 1))


@PLACES
def test_all_of_it_or_its_last_lines(hr, place):
    job = hr.sh("seq 500000; printf end", **place)
    job.wait()
    assert hr("logs", job.id).stdout == numbers(1, 500000) + "end"
    assert hr("logs", "--tail", "3", job.id).stdout == "499999\n500000\nend"
    assert hr("logs", "--tail=0", job.id).stdout == ""
    assert "".join(job.logs(tail=200001)) == numbers(300001, 500000) + "end"
    assert "".join(job.logs(tail=10**7)) == numbers(1, 500000) + "end"
    assert list(job.logs(2)) == ["500000\n", "end"]


@PLACES
def test_bytes_come_as_they_were_written(hr, place):
    job = hr.sh(r"printf 'a\377\r\n\000\342\202'", **place)
    job.wait()
    assert hr("logs", job.id, text=False).stdout == b"a\xff\r\n\0\xe2\x82"


def test_one_stream_in_a_file_and_one_captured(hr):
    job = finished(hr, "--error=err", "sh", "-c", "echo out; echo err >&2")
    assert hr("logs", "-l", job).stdout == f"0: out\n{hr.cwd}/err: err\n"
    job = finished(hr, "--error=/dev/null", "sh", "-c", "echo out; echo err >&2")
    assert hr("logs", job).stdout == "out\n"


@pytest.mark.parametrize(
    "template",
    ["one", "{{name}}.{{task.id.3}}", "{{node.name}}", "{{id.dec}}.{{node.id}}.{{task.index}}"],
)
def test_the_files_of_several_nodes_are_each_shown_once(hr, template):
    hr.start("--test-size=2", "--test-cores=2")
    job = finished(hr, "-N2", "-n4", f"--output={template}", "printenv", "FLUX_TASK_RANK")
    assert sorted_lines(hr("logs", job)) == ["0", "1", "2", "3"]


def test_a_path_has_the_id_as_the_jobs_own_locale_wrote_it(hr):
    job = hr.submit("--output={{id}}-\udcff", "echo", "hello", env={"LANG": "C"})
    assert hr("logs", "-f", job).stdout == "hello\n"


@pytest.mark.parametrize("template", ["out", "out.{{attempt}}"])
def test_every_attempt_is_shown(hr, template):
    script = "echo try $HEADRACE_ATTEMPT; exit 1"
    job = hr.submit("--retries=2", f"--output={template}", "sh", "-c", script)
    assert hr("logs", "-f", job).stdout == "try 1\ntry 2\ntry 3\n"


def test_a_job_that_was_renamed_while_it_waited(hr):
    job = hr.sh("echo hello", name="first", output="{{name}}.txt", urgency="hold")
    job.update(name="second")
    job.set_urgency("default")
    assert list(job.logs(follow=True)) == ["hello\n"]


def test_tasks_that_a_growth_started(hr):
    hr.start("--test-size=2", "--test-cores=1")
    script = "echo task $FLUX_TASK_RANK; exec sleep 600"
    job = hr.sh(script, on_resize="tasks", output="out.{{task.id}}")
    lines = job.logs(follow=True)
    assert next(lines) == "task 0\n"
    job.grow(1, wait=True)
    assert next(lines) == "task 1\n"


def test_short_jobs_that_followed_each_other_on_a_core(hr):
    hr.start("--test-size=1", "--test-cores=1")
    ids = hr.submit("--cc=1-60", "--wait", "--output={{id}}.out", "echo", "{cc}").split()
    assert hr("logs", *ids).stdout == "".join(f"{job}: {n}\n" for n, job in enumerate(ids, 1))


def test_more_files_than_a_page_takes(hr):
    hr.start("--test-size=1", "--test-cores=1")
    job = finished(hr, "-N1", "--tasks-per-node=250", "--output={{task.id}}", "echo", "{{task.id}}")
    assert hr("logs", "--tail=1", job).stdout == numbers(0, 249)


@needs("unshare", "mount", root=True)
def test_nodes_that_share_no_file_system(hr):
    hr.start("--test-size=1", "--test-cores=1", config="provider.listen = '127.0.0.1'")
    (scratch := hr.cwd / "scratch").mkdir()
    own_disk = "unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {scratch} && exec "$@"', "sh"
    far = hr.join("far", prefix=own_disk)
    job = finished(hr, "-N2", "--output=scratch/out", "echo", "on", "{{node.id}}")
    assert (scratch / "out").read_text() == "on 0\n"
    assert hr("logs", job).stdout == "on 0\non 1\n"
    job = finished(hr, "--requires=host:far", "--output=scratch/far", "echo", "hello")
    hr.kill_manager()
    assert hr("logs", job).stdout == "hello\n"
    far.terminate()
    far.wait()
    assert "on far: the node is down" in hr.refusal("logs", job)


def test_batch_jobs(hr):
    hr.start("--test-size=2", "--test-cores=1")
    batch = hr("batch", "-N2", "--wrap", "echo", "hello").stdout.strip()
    assert hr("logs", "-f", batch).stdout == "hello\n"
    script = "#!/bin/sh\n#SBATCH -o %x-%4j.out -e %j.err -J sim\necho out; echo err >&2\n"
    (hr.cwd / "job.sh").write_text(script)
    sbatch = hr("batch", "job.sh").stdout.strip()
    assert sorted_lines(hr("logs", "-f", sbatch)) == ["err", "out"]
    assert (hr.cwd / "sim-0001.out").exists()


def test_several_jobs_are_labelled_and_an_unknown_one_stops_no_other(hr):
    first = finished(hr, "printf", r"a\nb")
    second = finished(hr, "--output=out", "echo", "c")
    done = hr("logs", first, "f123", second, status=1)
    assert done.stdout == f"{first}: a\n{first}: b\n{second}: c\n"
    assert done.stderr.count("\n") == 1 and "no such job" in done.stderr


@PLACES
def test_following_waits_for_the_start_and_outlives_the_manager(hr, place):
    gate = hr.gate()
    job = hr.sh(f"echo one; {gate.wait}; echo two", urgency="hold", **place)
    (hr.cwd / f"out.{job.id}").write_text("of an earlier run\n")
    assert hr("logs", job.id).stdout == ""
    follower = hr.spawn("logs", "-f", job.id)
    job.set_urgency("default")
    assert follower.stdout.readline() == "one\n"
    hr.kill_manager()
    gate.open()
    assert follower.communicate() == ("two\n", "")
    assert follower.returncode == 0


def test_following_shows_each_job_as_it_prints(hr):
    hr.start("--test-cores=2")
    gate = hr.gate()
    slow, quick = hr.sh(f"{gate.wait}; echo slow"), hr.sh("echo quick", output="out")
    follower = hr.spawn("logs", "-f", slow.id, quick.id)
    assert follower.stdout.readline() == f"{quick.id}: quick\n"
    gate.open()
    assert follower.communicate()[0] == f"{slow.id}: slow\n"


def test_a_file_that_is_emptied_is_followed_from_its_start(hr):
    gate = hr.gate()
    job = hr.sh(f"echo a long first line; {gate.wait}; : > out; echo short", output="out")
    lines = job.logs(follow=True)
    assert next(lines) == "a long first line\n"
    gate.open()
    assert list(lines) == ["short\n"]


def test_a_file_that_is_gone(hr):
    job = hr.sh("echo out; echo err >&2", output="out", error="err")
    job.wait()
    (hr.cwd / "out").unlink()
    done = hr("logs", job.id, status=1)
    assert done.stdout == "err\n"
    host = job.info().nodelist
    cause = "No such file or directory"
    assert done.stderr == f"headrace: {job.id}: cannot read {hr.cwd}/out on {host}: {cause}\n"
    lines = job.logs()
    assert next(lines) == "err\n"
    with pytest.raises(RefusedError, match=cause):
        next(lines)


def test_many_files_that_are_gone_get_one_line(hr):
    hr.start("--test-cores=8")
    job = finished(hr, "-n8", "--output=out.{{task.id}}", "true")
    for path in hr.cwd.iterdir():
        path.unlink()
    assert "nor 7 more" in hr.refusal("logs", job)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_only_regular_files_are_read(hr, make):
    job = finished(hr, "--output=out", "true")
    (hr.cwd / "out").unlink()
    make(hr.cwd / "out")
    assert "not a regular file" in hr.refusal("logs", job)


def test_without_its_node_a_file_is_read_here(hr):
    job = finished(hr, "--output=out", "echo", "hello")
    waiting = hr.submit("--urgency=hold", "true")
    hr("shutdown")
    assert hr("logs", job).stdout == "hello\n"
    assert "the instance is shut down" in hr.refusal("logs", "-f", waiting)
    (hr.cwd / "out").unlink()
    assert "the node is down" in hr.refusal("logs", job)


def test_the_tail_of_a_huge_file_reads_only_its_end(hr):
    job = hr.sh("truncate -s 1T out; echo; echo last", output="out")
    job.wait()
    assert list(job.logs(tail=1)) == ["last\n"]
    assert len("".join(job.logs(tail=2))) < 2**21


def test_pages_are_bounded_and_end_between_characters(hr):
    job = hr.sh("yes € | tr -d '\\n' | head -c 3000000", output="out")
    job.wait()
    pool = pool_of(hr.instance)
    pages = [read_log(pool, job.id)]
    while not pages[-1].ended:
        pages.append(read_log(pool, job.id, pages[-1].cursor))
    assert [page.more for page in pages] == [True, True, False]
    assert "".join(page.text for page in pages) == "€" * 10**6
    assert read_log(pool, job.id, pages[-1].cursor).pieces == []


def test_bad_arguments(hr):
    job = hr.sh("true", output="out")
    job.wait()
    pool = pool_of(hr.instance)
    assert "count" in hr.refusal("logs", "--tail=x", job.id, status=2)
    with pytest.raises(FormatError, match="number of lines"):
        list(job.logs(tail=-1))
    for cursor in ("x", "[]", "[null,-1,0,[],{}]", '[null,0,0,[[0,"1",0]],{}]'):
        with pytest.raises(FormatError, match="not a cursor"):
            read_log(pool, job.id, cursor)
    with pytest.raises(RefusedError, match="no such file"):
        pool.call(ReadOutput(id=job.id, file=1, offset=0, size=1))
