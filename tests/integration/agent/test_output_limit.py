"""`-o output.limit` and `[history] max-output`, with real tasks and files."""

import re

import pytest

import headrace

from support.harness import await_lines

MARK = re.compile(r"\nheadrace: output over the limit is left out here, ([\d,]+) bytes in all\n")
PLACES = pytest.mark.parametrize("place", [(), ("--output=out",)], ids=["captured", "file"])


def numbers(last):
    return "".join(f"{n}\n" for n in range(1, last + 1))


def assert_clipped(kept, whole, limit):
    start, count, end = MARK.split(kept)
    assert whole.startswith(start) and whole.endswith(end)
    assert len(start) + int(count.replace(",", "")) + len(end) == len(whole)
    assert min(len(start), len(end)) > limit / 3 and len(start) + len(end) <= limit


@PLACES
def test_the_start_and_the_end_are_kept(hr, place):
    job = hr.submit("--wait", "-o", "output.limit=10K", *place, "seq", "300000")
    assert_clipped(hr("logs", job).stdout, numbers(300000), 10240)
    assert re.search(r"passed the limit, and 1\.88\dM of it was left out", hr("why", job).stdout)


@PLACES
def test_output_that_just_fits_is_whole(hr, place):
    job = hr.submit("--wait", "-o", f"output.limit={len(numbers(999))}", *place, "seq", "999")
    assert hr("logs", job).stdout == numbers(999)
    assert "left out" not in hr("why", job).stdout


@PLACES
def test_rules_see_what_is_left_out(hr, place):
    flags = "-o", "output.limit=1K", "--on-output=/^150000$/=fail", *place
    job = hr.submit(*flags, "sh", "-c", "seq 300000; sleep 600")
    assert "150000" in hr.instance.job(job).wait().exception.note


def test_a_flood_on_stdout_leaves_stderr_alone(hr):
    job = hr.sh("echo oops >&2; seq 300000; exit 1", options={"output.limit": "1K"})
    job.wait()
    assert job.output("stderr") == "oops\n"
    assert 'its stderr ends: "oops"' in job.why()


def test_streams_that_share_a_limited_file_stay_in_order(hr):
    script = "for n in $(seq 200); do echo $n; echo $n >&2; done"
    hr("run", "-o", "output.limit=1M", "--output=out", "sh", "-c", script)
    assert (hr.cwd / "out").read_text() == "".join(f"{n}\n{n}\n" for n in range(1, 201))


def test_each_tasks_file_has_the_limit_to_itself(hr):
    hr.start("--test-cores=2")
    hr("run", "-n2", "-o", "output.limit=2K", "--output=out.{{task.id}}", "seq", "9999")
    for task in "01":
        assert_clipped((hr.cwd / f"out.{task}").read_text(), numbers(9999), 2048)


def test_the_count_outlives_the_manager(hr):
    gate = hr.gate()
    job = hr.sh(f"seq 50000; {gate.wait}; seq 50001 99999", options={"output.limit": "4K"})
    assert "50000\n" in job.logs(follow=True)
    hr.kill_manager()
    gate.open()
    job.wait()
    assert_clipped(job.output(), numbers(99999), 4096)


def test_a_follower_that_keeps_up_misses_nothing(hr):
    gates = [hr.gate(f"gate{n}") for n in range(9)]
    script = "; ".join(f"echo line {n}; {gate.wait}" for n, gate in enumerate(gates))
    follower = hr.spawn("run", "-o", "output.limit=32", "sh", "-c", script)
    for n, gate in enumerate(gates):
        assert follower.stdout.readline() == f"line {n}\n"
        gate.open()
    assert follower.communicate()[0] == ""
    assert MARK.search(hr("logs", hr("job", "last").stdout.strip()).stdout)


def test_a_follower_that_falls_behind_is_told(hr):
    gate = hr.gate()
    job = hr.sh(f"seq 3; {gate.wait}; seq 4 99999", options={"output.limit": "4K"})
    await_lines(job, 3)
    lines = job.logs(follow=True)
    first = next(lines)
    gate.open()
    job.wait()
    assert_clipped(first + "".join(lines), numbers(99999), 4096)


def test_the_instances_limit_binds_captured_output_but_no_file_or_result(hr):
    hr.start(config='history.max-output = "4K"')
    job = hr.submit("--wait", "-o", "output.limit=1G", "seq", "99999")
    assert_clipped(hr("logs", job).stdout, numbers(99999), 4096)
    assert "its output passed the limit" in hr("why", job).stdout
    hr("run", "--output=out", "seq", "99999")
    assert (hr.cwd / "out").read_text() == numbers(99999)
    whole = numbers(99999)
    with headrace.Executor(hr.instance) as executor:
        future = executor.submit(lambda: print(whole, end="") or whole)
        assert future.result() == whole
        assert_clipped("".join(executor.job(future).logs()), whole, 4096)


def test_a_bad_limit_in_the_configuration(hr):
    (hr.cwd / "bad.toml").write_text('history.max-output = "lots"')
    assert "'lots' is not a size" in hr.refusal("start", "--detach", "--config-path=bad.toml")
