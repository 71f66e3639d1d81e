"""`submit`, `run` and `bulksubmit`."""

import json

import pytest

from headrace import Jobspec

from support.harness import event_names, sorted_lines


def test_run_needs_no_instance_and_no_set_up(hr):
    del hr.env["HEADRACE_STATE"]
    assert hr("run", "echo", "hello").stdout == "hello\n"
    assert hr.json("uptime", "--json")["state_dir"].startswith(hr.env["XDG_STATE_HOME"])


def test_words_after_the_program_are_the_programs(hr):
    words = ["-n4", "--help", "--", "", "a  b", "{cc}", "$HOME", "{{unknown}}"]
    assert hr("run", "-n1", "printf", "%s\n", *words).stdout.splitlines() == words
    assert hr("run", "--", "echo", "x").stdout == "x\n"


def test_flags_reach_the_listing(hr):
    flags = "--job-name=sim", "-t1-01:00:00", "--urgency=hold", "-qshort", "-Bphysics"
    info = hr.instance.job(hr.submit(*flags, "true")).info()
    assert (info.name, info.duration, info.urgency) == ("sim", 90000, 0)
    assert (info.queue, info.bank, info.state) == ("short", "physics", "SCHED")


def test_dry_run_needs_no_instance_and_its_answer_can_be_submitted(hr):
    text = hr("submit", "--dry-run", "-t5", "-Suser.study=x", "echo", "hi").stdout
    assert not hr.state.exists()
    assert json.loads(text)["attributes"]["system"]["duration"] == 300
    job = hr.instance.job(hr("job", "submit", input=text).stdout.strip())
    job.wait()
    assert job.output() == "hi\n"
    assert job.jobspec() == json.loads(text)


def test_a_bad_request_is_refused_by_name_before_an_id_is_issued(hr):
    hr.start("--test-size=2", "--test-cores=2")
    for flags, named in {
        "-n0": "0",
        "-c0": "0",
        "-n5": "4",
        "-N3": "2",
        "-c3": "core",
        "-N2 -n1": "node",
        "-t10:30": "10:30",
        "-tsoon": "soon",
        "--urgency=32": "32",
        "-ostage-in": "stage-in",
        "-ocpu-affinity=sideways": "sideways",
        "--rlimit=nosuch=1": "nosuch",
        "--add-file=absent": "absent",
        "--env-file=absent": "absent",
        "--flags=nosuch": "nosuch",
        "--cc=3-1": "3-1",
        "--cc=1-9 -n{cc}": "core",
    }.items():
        if "{cc}" in flags:
            assert hr.instance.last() == []
        done = hr("submit", *flags.split(), "true", status=1)
        assert named in done.stderr and len(done.stderr.splitlines()) == 1, flags
    # Whatever was taken before the copy that does not fit has had its id printed.
    assert set(map(hr.instance.job, done.stdout.split())) == set(hr.instance.last(None))


def test_copies_get_their_number(hr):
    show = "sh", "-c", "echo {cc} ${FLUX_JOB_CC-unset}"
    assert sorted_lines(hr("submit", "--quiet", "--watch", "--cc=1,5", *show)) == ["1 1", "5 5"]
    assert hr("submit", "--quiet", "--watch", "--bcc=7", *show).stdout == "7 unset\n"
    hr("submit", "--wait", "--cc=0-1", "--output=o{cc}", "--job-name=n{cc}", *show)
    assert (hr.cwd / "o1").read_text() == "1 1\n"
    assert [job.info().name for job in hr.instance.last(2)] == ["n1", "n0"]


def test_wait_exits_with_the_largest_code_and_names_the_failures(hr):
    done = hr("submit", "--cc=0,2,9", "--wait", "sh", "-c", "echo hidden; exit {cc}", status=9)
    assert [job in done.stderr for job in done.stdout.split()] == [False, True, True]


def test_wait_event_returns_while_the_job_runs(hr):
    hr.start("--test-size=1", "--test-cores=2")
    for event in ("start", "exec.shell.start"):
        job = hr.instance.job(hr.submit(f"--wait-event={event}", "sleep", "999"))
        assert event_names(job)[-1] == "start"


def test_progress_leaves_stdout_to_the_ids(hr):
    done = hr("submit", "--cc=1-5", "--wait", "--progress", "--jps", "true")
    assert [hr.instance.job(job).info().success for job in done.stdout.split()] == [True] * 5


def test_watch_can_label_and_log(hr):
    flags = "--watch", "-l", "--log=log", "--log-stderr=errors"
    done = hr("submit", *flags, "sh", "-c", "echo out; echo err >&2")
    assert (done.stdout, done.stderr) == ("", "")
    job, line = (hr.cwd / "log").read_text().splitlines()
    assert line == f"{job}: 0: out"
    assert (hr.cwd / "errors").read_text() == f"{job}: 0: err\n"


def test_bulksubmit_takes_inputs_from_stdin_words_and_files(hr):
    (hr.cwd / "list").write_text("p\nq\n")
    for words, stdin, expected in [
        ("echo {}", "a b\nc\n", ["a b", "c"]),
        ("--sep=none echo {}", "a b\nc\n", ["a", "b", "c"]),
        ("echo {.%} {./} {./%} {.//} {seq1}", "d/f.txt\n", ["d/f f.txt f d 1"]),
        ("echo {0}{1} ::: a b ::: 1 2", "", ["a1", "a2", "b1", "b2"]),
        ("echo {0}{1} ::: a b :::+ 1 2", "", ["a1", "b2"]),
        ("--shuffle echo {} :::: list", "", ["p", "q"]),
        ("--define=twice=2*int(x) echo {.twice} ::: 4", "", ["8"]),
        ("echo {}", "", []),
    ]:
        done = hr("bulksubmit", "--quiet", "--watch", *words.split(), input=stdin)
        assert sorted_lines(done) == expected, words


def test_an_input_is_no_template_and_a_shell_keeps_its_variables(hr):
    text, script = "{{id}} {cc} $HOME", 'cc=gcc; echo "${cc} ${1} $X"'
    flags = "--quiet", "--watch", "--cc=1", "--env=X={}"
    done = hr("bulksubmit", *flags, "sh", "-c", script, "sh", "{}", ":::", text)
    assert done.stdout == f"gcc {text} {text}\n"
    assert "several jobs write" in hr("submit", "--cc=1-2", "--output=o", "true").stderr
    with pytest.warns(UserWarning, match="several jobs write"):
        hr.instance.submit_many([Jobspec.from_command(["true"], output=hr.cwd / "o")] * 2)


def test_bulksubmit_submits_nothing_in_a_dry_run_or_if_an_input_is_bad(hr):
    done = hr("bulksubmit", "--dry-run", "-n{}", "echo", "{}", ":::", "1")
    assert done.stdout == "bulksubmit: submit -n1 echo 1\n"
    assert "many" in hr.refusal("bulksubmit", "-n{}", "true", ":::", "1", "many")
    assert hr.instance.last() == []
