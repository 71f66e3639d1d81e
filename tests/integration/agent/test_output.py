"""Output: live, stored, labelled and in files."""

import random
from contextlib import closing

import pytest

from headrace.model.orders import STDERR_TAIL, Output
from headrace.store.database import Database
from headrace.store.output import Outputs

from support.harness import sorted_lines

BOTH = "sh", "-c", "echo out; echo err >&2"


def test_output_is_shown_live_and_kept(hr):
    gate = hr.gate()
    process = hr.spawn("run", "sh", "-c", f"printf 'prompt> '; {gate.wait}; echo err >&2")
    assert process.stdout.read(8) == "prompt> "
    gate.open()
    assert process.communicate() == ("", "err\n")
    job = hr.instance.last()[0].id
    hr("shutdown")
    later = hr("job", "attach", job)
    assert (later.stdout, later.stderr) == ("prompt> ", "err\n")


def test_any_bytes_are_the_same_live_later_and_in_a_file(hr):
    data = b"\0\0\r\n\xff" + random.Random(0).randbytes(3_000_000) + b"\xe2\x82"
    live = hr("run", "cat", input=data, text=False).stdout
    later = hr("job", "attach", hr.instance.last()[0].id, text=False).stdout
    errors = hr("run", "sh", "-c", "cat >&2", input=data, text=False).stderr
    assert hr("run", "--output=out", "cat", input=data, text=False).stdout == b""
    filed = (hr.cwd / "out").read_bytes()
    watched = hr("submit", "--quiet", "--watch", "cat", "out", text=False).stdout
    assert [copy == data for copy in (live, later, errors, filed, watched)] == [True] * 5


def test_a_character_split_over_two_writes(hr):
    gate = hr.gate()
    job = hr.sh(rf"printf '\342\202'; {gate.wait}; printf '\254\n'")
    process = hr.spawn("job", "attach", job.id, text=False)
    assert process.stdout.read(2) == b"\xe2\x82"
    gate.open()
    assert process.stdout.read() == b"\xac\n"
    job.wait()
    assert job.output() == "€\n"
    assert hr("job", "attach", "-l", job.id).stdout == "0: €\n"


def test_lines_of_several_tasks_are_never_mixed(hr):
    hr.start("--test-size=2", "--test-cores=2")
    script = "for i in $(seq 300); do printf $FLUX_TASK_RANK; printf -- -; echo $i; done"
    expected = sorted(f"{rank}: {rank}-{i}" for rank in range(4) for i in range(1, 301))
    assert sorted_lines(hr("run", "-l", "-n4", "sh", "-c", script)) == expected
    hr("run", "-l", "-n4", "--output=out", "sh", "-c", script)
    assert sorted((hr.cwd / "out").read_text().splitlines()) == expected


def test_unbuffered_shows_part_of_a_line(hr):
    hr.start("--test-size=1", "--test-cores=2")
    process = hr.spawn("run", "-u", "-n2", "sh", "-c", "printf x; cat")
    assert process.stdout.read(2) == "xx"
    assert process.communicate() == ("", "")


def test_errors_follow_output_to_its_file_unless_they_have_their_own(hr):
    hr("run", "--output=both", *BOTH)
    hr("run", "--output=out", "--error=err", *BOTH)
    assert hr("run", "--error=alone", *BOTH).stdout == "out\n"
    hr("run", "--output=same", "--error=./same", *BOTH)
    assert {path.name: path.read_text() for path in hr.cwd.iterdir()} == {
        "both": "out\nerr\n",
        "out": "out\n",
        "err": "err\n",
        "alone": "err\n",
        "same": "out\nerr\n",
    }


def test_a_file_is_truncated_unless_the_mode_is_append(hr):
    hr.start("--test-size=2", "--test-cores=2")
    (out := hr.cwd / "out").write_text("an old and longer line\n")
    hr("run", "-n4", "--output=out", "echo", "a")
    assert out.read_text() == "a\n" * 4
    hr("run", "-n4", "--output=out", "-o", "output.mode=append", "echo", "b")
    assert out.read_text() == "a\n" * 4 + "b\n" * 4


def test_templates_name_a_file_for_each_job_node_or_task(hr):
    hr.start("--test-size=2", "--test-cores=2")
    rank = "printenv", "FLUX_TASK_RANK"
    shown = hr.submit("--wait", "--job-name=sim", "--output={{name}}.{{id}}.{{id.dec}}", *rank)
    hr("run", "-n4", "--output=task{{task.id}}", *rank)
    hr("run", "-n4", "--output={{node.name}}", *rank)
    assert {path.name: sorted(path.read_text().split()) for path in hr.cwd.iterdir()} == {
        f"sim.{shown}.{int(hr.instance.job(shown).id)}": ["0"],
        **{f"task{task}": [str(task)] for task in range(4)},
        "node0": ["0", "1"],
        "node1": ["2", "3"],
    }


def test_output_written_by_the_name_of_its_device_is_kept(hr):
    done = hr("run", "sh", "-c", "echo a > /dev/stdout; echo b > /dev/stdout; echo c > /dev/stderr")
    assert (done.stdout, done.stderr) == ("a\nb\n", "c\n")


def test_each_job_of_an_ensemble_keeps_its_own_output(hr):
    ids = hr.submit("--cc=1-100", "--wait", "echo", "{cc}").split()
    assert [hr.instance.job(job).output() for job in ids] == [f"{n}\n" for n in range(1, 101)]


def test_a_failure_that_left_its_file_empty_is_explained(hr):
    job = hr.sh("false", output="o.txt")
    job.wait()
    assert job.why().endswith("exited with code 1")
    hr("report", "-o", "page.html")
    assert (hr.cwd / "page.html").exists()


def test_an_empty_tail_that_is_stored_is_passed_over(tmp_path):
    with closing(Database(f"{tmp_path}/state.db")) as database:
        outputs = Outputs(database)
        for tail in (b"last words", b""):
            outputs.append(Output(1, 1, 0.0, 0, STDERR_TAIL, tail))
        assert outputs.stderr_tail(1, 1) == b"last words"


def test_a_shared_file_is_quoted_once_and_by_its_name(hr):
    hr.start("--test-size=2", "--test-cores=1")
    script = "[ $FLUX_TASK_RANK = 1 ] || echo once >&2; exit 1"
    both, apart = hr.sh(script, nodes=2, output="a"), hr.sh(script, nodes=2, output="b", error="c")
    hr.instance.wait([both, apart])
    assert both.why().endswith('its output ends: "once"')
    assert apart.why().endswith('its stderr ends: "once"')


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--input=/dev/stdin --output=/dev/stdout --error=/dev/stderr", ("o\n", "e\n", "")),
        ("--output=/dev/fd/1", ("e\no\n", "", "")),
        ("--output=/dev/stderr --error=f", ("", "o\n", "e\n")),
        ("--output=f --error=/dev/stdout", ("", "", "e\no\n")),
    ],
)
def test_the_standard_devices_are_the_jobs_own_streams(hr, flags, expected):
    (file := hr.cwd / "f").touch()
    done = hr("run", *flags.split(), "sh", "-c", "cat; echo e >&2", input="o\n")
    texts = done.stdout, done.stderr, file.read_text()
    assert tuple("".join(sorted(text.splitlines(True))) for text in texts) == expected


def test_attach_does_not_take_the_jobs_own_stream_for_a_file(hr):
    done = hr("job", "attach", hr.submit("--output=/dev/stdout", "echo", "here"))
    assert (done.stdout, done.stderr) == ("here\n", "")
