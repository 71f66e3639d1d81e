"""`job emit` and `--on-output`."""

import pytest

import headrace

from support.harness import await_lines
from support.steps import contexts, fates, held, submitted, waiting

pytestmark = pytest.mark.usefixtures("four_cores")


def test_emit_delivers_one_symbol_early_and_for_good(hr):
    gate = hr.gate()
    server = hr.sh(f"headrace job emit up; {gate.wait}; exit 1", makes=["up", "done"])
    client, last = hr.sh("true", needs="up"), hr.sh("true", needs="done")
    assert client.wait().success
    assert waiting(last)
    server.emit("up")
    gate.open()
    assert fates(server, last, hr.sh("true", needs="up")) == ["failed", "knock_on", "completed"]
    assert contexts(server, "emit") == [{"symbol": "up"}]


def test_only_a_running_job_emits(hr):
    pending = held(hr, makes="up")
    assert "only a running job" in hr.refusal("job", "emit", pending.id, "up")
    assert "job" in hr.refusal("job", "emit", "up")


@pytest.mark.parametrize(
    ("pattern", "flags", "redirect"),
    [
        ("port=80", [], ""),
        (r"/^on port=\d+$/", [], ">&2"),
        ("port=80", ["--output=out.txt"], ""),
        (r"/^on port=\d+$/", ["--output=out.txt", "--error=err.txt"], ">&2"),
    ],
)
def test_a_line_of_output_emits_a_symbol(hr, pattern, flags, redirect):
    gate, end = hr.gate(), hr.gate("end")
    script = f"printf 'on port=x\\non po'; {gate.wait}; echo rt=80; {end.wait}"
    rule = f"--on-output={pattern}=emit:up"
    server = submitted(hr, "--makes=up", rule, *flags, "sh", "-c", f"({script}) {redirect}")
    client = hr.sh("true", needs="up")
    assert waiting(client)
    gate.open()
    assert client.wait().success
    end.open()
    assert server.wait().success
    if flags:
        assert (hr.cwd / flags[-1].partition("=")[2]).read_text() == "on port=x\non port=80\n"


def test_a_rule_to_fail_ends_the_job_in_spite_of_retries(hr):
    info = hr.sh("echo loss is NaN; sleep 999", on_output="NaN=fail", retries=2).wait()
    assert (info.result, info.attempt) == ("FAILED", 1)
    assert "loss is NaN" in info.exception.note


def test_a_rule_sees_a_last_line_without_a_newline_from_a_job_that_exits_0(hr):
    assert hr.sh("printf NaN", on_output="NaN=fail").wait().result == "FAILED"
    assert hr.sh("printf NaN", on_output="NaN=fail", output="out").wait().result == "FAILED"


def test_a_rule_to_retry_overrides_the_exit_codes_but_not_the_count(hr):
    script = "[ $HEADRACE_ATTEMPT = 2 ] || { echo stuck; sleep 999; }"
    options = {"on_output": "stuck=retry", "retries": 1, "retry_on": [75]}
    mended, hopeless = hr.sh(script, **options), hr.sh("echo stuck", **options)
    assert fates(mended, hopeless) == ["completed", "failed"]
    assert mended.info().attempt == hopeless.info().attempt == 2
    assert [context["type"] for context in contexts(mended, "abort")] == ["output"]
    with pytest.warns(UserWarning, match="without --retries"):
        assert hr.sh("echo stuck", on_output="stuck=retry").wait().result == "FAILED"


def test_a_pattern_that_would_backtrack_stalls_nothing(hr):
    job = hr.sh(f"echo {'a' * 5000}!", on_output="/^(a+)+$/=fail")
    assert await_lines(job) == ["a" * 5000 + "!"]
    assert job.wait().success


def test_a_bad_rule_is_refused(hr):
    assert "TEXT=retry" in hr.refusal("submit", "--on-output=x=explode", "true")
    assert "RE2" in hr.refusal("submit", r"--on-output=/(a)\1/=fail", "true")
    with pytest.raises(headrace.HeadraceError, match="makes"):
        hr.sh("true", on_output="ready=emit:up")
