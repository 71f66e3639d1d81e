"""What all commands share: help, usage errors, job ids and closed pipes."""

import os

import pytest

TAKE_AN_ID = [
    "jobs -n {}",
    "cancel {}",
    "update {} duration=1h",
    *(f"job {name} {{}}" for name in ("attach", "status", "eventlog", "kill", "raise", "timeleft")),
    "job wait-event {} clean",
    "job info {} R",
    "job urgency {} 1",
    "job memo {} a=1",
]


def test_every_command_has_help_that_needs_no_instance(hr):
    rows = [line.split(None, 1) for line in hr("--help").stdout.splitlines() if line[:2] == "  "]
    assert len(rows) >= 13
    for name, summary in rows:
        subcommands = summary.split(", ") if name in ("job", "queue") else [""]
        for words in (f"{name} {subcommand}".split() for subcommand in subcommands):
            assert hr(*words, "--help").stdout.startswith(f"usage: headrace {' '.join(words)}")
    assert not hr.state.exists()


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("nosuch", "nosuch"),
        ("job nosuch", "nosuch"),
        ("submit", "command"),
        ("submit --nosuch true", "--nosuch"),
        ("submit --cc=1 --bcc=1 true", "--bcc"),
        ("run --cc=1-2 true", "--cc"),
        ("cancel", "--all"),
        ("job attach", "ID"),
        ("jobs -c many", "many"),
        ("start --detach true", "--detach"),
    ],
)
def test_a_usage_error_is_one_line_and_exits_2(hr, words, named):
    assert named in hr.refusal(*words.split(), status=2)
    assert not hr.state.exists()


def test_an_unknown_or_malformed_id_is_refused(hr):
    for command in TAKE_AN_ID:
        assert "no such job" in hr.refusal(*command.format(12345).split()), command
    assert "not-an-id" in hr.refusal("job", "attach", "not-an-id")
    assert "self" in hr.refusal("job", "memo", "self", "a=1")
    hr.refusal("job", "status", 2**64 - 1)


def test_an_id_is_understood_in_every_encoding(hr):
    job = hr.submit("--job-name=found", "true")
    encodings = "dec", "f58", "f58plain", "hex", "dothex", "words", "kvs"
    forms = [hr("job", "id", "--to", encoding, job).stdout.strip() for encoding in encodings]
    assert hr("job", "id", input="\n".join(forms)).stdout.split() == [forms[0]] * 7
    assert hr("jobs", "-no", "{name}", *forms).stdout.split() == ["found"] * 7


def test_a_closed_pipe_ends_a_command_quietly(hr):
    job = hr.submit("--wait", "seq", "100000")
    reader, writer = os.pipe()
    os.close(reader)
    for words in (["jobs", "-a"], ["journal"], ["job", "attach", job]):
        assert hr.spawn(*words, stdout=writer).communicate()[1] == ""
    os.close(writer)


def test_output_that_cannot_be_written_is_an_error(hr):
    with open("/dev/full", "w") as full:
        for words in (["submit", "true"], ["run", "echo"], ["jobs"]):
            process = hr.spawn(*words, stdout=full)
            (line,) = process.communicate()[1].splitlines()
            assert "No space" in line
            assert process.returncode == 1
