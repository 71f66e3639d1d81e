"""The real clients, each on a success, a failure and a cancel. Their side is in `programs`."""

import getpass

from support.hosts import needs
from support.shell import LOOPBACK_ONLY, needs_clients, results

pytestmark = needs_clients
needs_confinement = needs("unshare", "ip", "hostname", root=True)


def test_psij(hr, shell):
    hr.start("--test-size=1", "--test-cores=2")
    report = shell.report_of("with_psij.py")
    assert report == {
        "ends": ["COMPLETED", "FAILED", "CANCELED", "CANCELED"],
        "states": ["QUEUED", "ACTIVE", "COMPLETED"],
        "exit code": 3,
        "listed": [hr.instance.last()[0].id],
    }
    assert sorted((hr.cwd / "good.out").read_text().splitlines()) == ["task 0", "task 1"]
    assert results(hr.instance) == ["COMPLETED", "FAILED", "CANCELED"]


@needs_confinement
def test_parsl_starts_an_instance_of_its_own(shell):
    assert shell.report_of("with_parsl.py", LOOPBACK_ONLY) == {
        "total": 25,
        "errors": ["ZeroDivisionError", "BashExitFailure", "JobException"],
        "exit code": 3,
        "exception": "cancel",
    }


@needs_confinement
def test_executorlib(shell):
    prefix = *LOOPBACK_ONLY, "flux", "start", "--test-size=1", "--test-cores=2"
    report = shell.report_of("with_executorlib.py", prefix)
    assert report.pop("too many").endswith("2 < 3")
    assert report == {
        "total": 25,
        "error": "ZeroDivisionError",
        "depth": "1",
        "workers": 1,
        "canceled": "ExecutorlibSocketError",
        "jobs": ["CD"] * 5 + ["CA"],
    }


def test_executorlib_through_batch_jobs(hr, shell):
    report = shell.report_of("with_executorlib_cluster.py")
    assert report == {"total": 25, "error": "ZeroDivisionError"}
    assert results(hr.instance) == ["COMPLETED"] * 3


def test_pysqa(hr, shell):
    """No manager runs yet, so the client's first command starts one."""
    assert shell.report_of("with_pysqa.py") == {
        "before": ["finished", "F", "running", "pending"],  # pysqa has no word for F
        "after": ["finished", "F", "error", "error"],
        "names": ["bad", "endless", "good", "waiting"],
        "users": [getpass.getuser()],
    }
    assert (hr.cwd / "good/time.out").read_text() == "cores 1\n"
    assert results(hr.instance) == ["COMPLETED", "FAILED", "CANCELED", "CANCELED"]


def test_aiida_scheduler(hr, shell):
    report = shell.report_of("with_aiida.py")
    ids = report["submitted"]
    assert report["before"] == dict(zip(ids, ["done", "done", "running"], strict=True))
    assert report["after"] == dict.fromkeys(ids, "done")
    assert report["jobspec"]["attributes"]["system"]["duration"] == 600
    assert (hr.cwd / "good.out").read_text() == "hello\n"
    assert results(hr.instance) == ["COMPLETED", "FAILED", "CANCELED"]
