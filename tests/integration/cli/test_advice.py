"""Does what messages advise, and checks that it helps."""

import re
import shlex

import pytest

import headrace

from support.damage import PAGE, cut
from support.harness import await_lines


def follow(hr, message, index=0, **options):
    """Runs a command that the message quotes."""
    return hr(*shlex.split(re.findall("`headrace (.*?)`", message)[index]), **options)


# A command that is refused, the advice in the refusal, and the command as advised.
REFUSALS = [
    ("run", "`headrace run hostname`", "run hostname"),
    ("batch -n1 /bin/true", "give --wrap", "batch -n1 --urgency=0 --wrap /bin/true"),
    ("jobs --stats --json", "`headrace job stats`", "job stats"),
    ("jobs -o {nonesuch}", "`headrace jobs -o help`", "jobs -o help"),
    ("job status 12345", "`headrace jobs -a`", "jobs -a"),
    ("dag wait nonesuch", "`headrace dag list`", "dag list"),
    ("top", "`headrace jobs`", "jobs"),
    ("simulate", "give --history", "simulate --history"),
    ("queue stop nonesuch", "leave the name out", "queue start"),
    ("run -t 1:30 true", "1:30:00", "run -t 1:30:00 true"),
    ("run -t 1e400 true", "inf", "run -t inf true"),
    ("run --mem=lots true", "512M", "run --mem=512M true"),
    ("run --finish-by=+1h true", "give -t", "run --finish-by=+1h -t 1m true"),
    ("run --resource=core=1 true", "use -c", "run -c1 true"),
    ("run --dependency=singleton id", "--job-name", "run --dependency=singleton --job-name=a id"),
    ("run --begin-time=never true", "-2h", "run --begin-time=-2h true"),
    ("resource undrain 0", "--force", "resource undrain --force 0"),
]  # fmt: skip


def test_refused_commands_work_as_advised(hr):
    hr.start("--test-size=1", "--test-cores=1")
    for refused, advice, advised in REFUSALS:
        done = hr(*refused.split(), status=None)
        assert done.returncode and advice in done.stderr, (refused, done.stderr)
        hr(*advised.split())


def test_a_job_starts_when_why_is_followed(hr):
    hr("queue", "stop")
    member = hr.submit("--dag=my dag", "true")
    after = hr.submit("--dependency=dag:my dag", "true")
    follow(hr, hr("why", member).stdout)
    hr("job", "status", member)
    follow(hr, hr("why", after).stdout)
    hr("job", "status", after)


@pytest.mark.parametrize("command", [["check"], ["start", "--detach"]], ids=" ".join)
def test_advice_about_a_named_state_reaches_that_state_and_not_the_default(hr, command):
    hr.start()
    elsewhere = {"HEADRACE_STATE": str(hr.root / "default")}
    refusal = hr.refusal(*command, "--state", hr.state, env=elsewhere)
    assert follow(hr, refusal, env=elsewhere).stderr == ""
    hr(*command, "--state", hr.state, env=elsewhere)
    assert not (hr.root / "default").exists()


def test_a_wait_on_a_stopped_instance_names_the_start_that_ends_it(hr):
    hr.start("--test-size=1", "--test-cores=1")
    await_lines(hr.sh("echo; exec sleep 999"))
    job = hr.submit("true")
    hr("shutdown")
    follow(hr, hr.refusal("job", "status", job), env={"HEADRACE_STATE": str(hr.root / "other")})
    hr("job", "status", job)


def test_a_backup_of_a_damaged_state_works_after_the_check_that_it_names(hr):
    hr("run", "true")
    hr("shutdown")
    cut(hr.state / "headrace.db", PAGE + 100)
    elsewhere = {"HEADRACE_STATE": str(hr.root / "default")}
    backup = "backup", "--state", hr.state, "copy"
    checked = follow(hr, hr.refusal(*backup, env=elsewhere), env=elsewhere, status=None)
    assert checked.returncode in (3, 4)
    hr(*backup)


def test_unreadable_settings_can_be_removed(hr):
    hr.start()("shutdown")
    (hr.state / "settings.json").write_text("{")
    assert "correct or remove it" in hr.refusal("run", "true")
    (hr.state / "settings.json").unlink()
    hr("run", "true")


def test_a_file_that_is_no_database_can_be_moved_away(hr):
    hr.state.mkdir()
    (database := hr.state / "headrace.db").write_text("no database" * 100)
    assert "move it away" in hr.refusal("run", "true")
    database.rename(hr.root / "away")
    hr("run", "true")


@pytest.mark.parametrize("put_back", [True, False])
def test_a_missing_database_can_be_put_back_or_its_log_removed(hr, put_back):
    hr("run", "true")
    hr.kill_manager()
    (database := hr.state / "headrace.db").rename(hr.root / "away")
    advice = hr.refusal("jobs")
    assert f"put it back, or remove {database}-wal" in advice
    (hr.root / "away").rename(database) if put_back else (hr.state / "headrace.db-wal").unlink()
    assert hr("run", "true").stderr == ""
    assert len(hr.instance.last(None)) == 1 + put_back


def test_a_stale_uri_is_to_be_unset_only_if_it_came_from_the_environment(hr):
    uri = f"local://{hr.root}/gone/manager"
    assert "unset HEADRACE_URI" in hr.refusal("jobs", env={"HEADRACE_URI": uri})
    hr("jobs")
    with pytest.raises(headrace.UnreachableError) as refusal:
        headrace.connect(uri)
    assert "unset" not in str(refusal.value)


def test_a_job_that_is_held_or_not_waitable_says_what_to_run(hr):
    job = hr.submit("--urgency=hold", "true")
    follow(hr, hr("why", job).stdout)
    assert "`headrace job status`" in hr.refusal("job", "wait", job, status=None)
    hr("job", "status", job)
