"""Standard input."""

import pytest

from support.harness import sorted_lines


def test_run_passes_input_on_as_it_comes(hr):
    process = hr.spawn("run", "cat")
    for line in ("one\n", "two\n"):
        process.stdin.write(line)
        process.stdin.flush()
        assert process.stdout.readline() == line
    process.stdin.close()
    assert process.wait() == 0


def test_every_task_gets_all_the_input_from_a_pipe_or_a_file(hr):
    hr.start("--test-size=2", "--test-cores=2")
    text = "x" * 3_000_000
    (hr.cwd / "in").write_text(text)
    assert hr("run", "-n4", "wc", "-c", input=text).stdout.split() == ["3000000"] * 4
    assert hr("run", "-n4", "--input=in", "wc", "-c").stdout.split() == ["3000000"] * 4


def test_input_for_some_ranks_only(hr):
    hr.start("--test-size=2", "--test-cores=2")
    expected = ["0: 0", "1: 3", "2: 3", "3: 0"]
    job = hr.submit("-n4", "wc", "-c")
    assert sorted_lines(hr("job", "attach", "-l", "-i1-2", job, input="abc")) == expected


def test_a_submitted_job_waits_for_input_from_an_attachment(hr):
    job = hr.submit("cat", input="not this")
    assert hr("job", "attach", job, input="this").stdout == "this"


def test_input_waits_for_a_pending_job(hr):
    job = hr.instance.submit(["cat"], urgency="hold")
    process = hr.spawn("job", "attach", "-E", job.id)
    process.stdin.write("early\n")
    process.stdin.close()
    assert "submit" in process.stderr.readline()
    job.set_urgency("default")
    assert process.stdout.read() == "early\n"
    assert process.wait() == 0


def test_a_job_may_leave_endless_input_unread(hr):
    with open("/dev/zero") as endless:
        process = hr.spawn("run", "head", "-c3", stdin=endless)
    assert process.communicate() == ("\0\0\0", "")
    assert process.returncode == 0


def test_a_task_that_exits_early_does_not_starve_the_others(hr):
    hr.start("--test-size=2", "--test-cores=2")
    script = "[ $FLUX_TASK_RANK = 0 ] || exit 0; wc -c"
    assert hr("run", "-n4", "sh", "-c", script, input="x" * 2**23).stdout == f"{2**23}\n"


@pytest.mark.timeout(60)
def test_run_with_its_input_closed_gives_the_job_end_of_file(hr):
    assert hr("run", "wc", "-c", prefix=["sh", "-c", 'exec "$@" <&-', "sh"]).stdout == "0\n"
