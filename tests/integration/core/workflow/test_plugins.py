"""Dependency schemes from an installed package, the manual's example among them."""

import re
import shutil
import tomllib

import pytest

import headrace

from support.paths import ROOT
from support.steps import once_each, submitted, waiting

MANUAL = ROOT / "docs/dependency-plugins.md"

OTHERS = '''
import threading
from pathlib import Path

from headrace import DependencyScheme


class Piped(DependencyScheme):
    """A thread reads the verdict from a FIFO."""

    def watch(self, dependency):
        def read():
            reason = Path(dependency.value).read_text().strip()
            dependency.fail(reason) if reason else dependency.satisfy()

        threading.Thread(target=read, daemon=True).start()

    def abandon(self, dependency):
        Path(dependency.value + ".abandoned").write_text(dependency.job_id.dec)


class Faulty(DependencyScheme):
    """Raises in the method that its value names."""

    keys = ("error",)

    def trip(self, place, value, options):
        if place == value:
            raise {"exit": SystemExit, "key": KeyError}[options["error"]]("tripped")

    def validate(self, value, options):
        self.trip("validate", value, options)

    def watch(self, dependency):
        self.trip("watch", dependency.value, dependency.options)
        dependency.call_later(0, lambda: self.trip("timer", dependency.value, dependency.options))

    def explain(self, dependency):
        self.trip("explain", dependency.value, dependency.options)

    def abandon(self, dependency):
        self.trip("abandon", dependency.value, dependency.options)
'''


def example(language):
    (text,) = re.findall(rf"```{language}\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    return text


@pytest.fixture(autouse=True)
def dist_info(hr, monkeypatch):
    site = hr.root / "site"
    (info := site / "schemes-1.0.dist-info").mkdir(parents=True)
    (site / "exists_scheme.py").write_text(example("python"))
    (site / "others.py").write_text(OTHERS)
    ((group, entries),) = tomllib.loads(example("toml"))["project"]["entry-points"].items()
    entries |= {"piped": "others:Piped", "faulty": "others:Faulty", "broken": "absent:Scheme"}
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: schemes\nVersion: 1.0\n")
    hr.env["PYTHONPATH"] = str(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    hr.start("--test-size=1")
    return info


@pytest.mark.parametrize("crash", [False, True])
def test_the_manuals_scheme_waits_for_its_file(hr, crash):
    ready = hr.cwd / "ready"
    job = submitted(hr, f"--dependency=exists:{ready}?every=0.05", "true")
    if crash:
        hr.kill_manager()
    assert waiting(job)
    assert f"waits for the file {ready}" in job.why()
    ready.touch()
    assert job.wait().success
    assert once_each(job, "dependency-add", "dependency-remove")


def test_a_scheme_validates_at_submit_and_is_listed_among_the_known(hr):
    refusals = {
        "exists:relative": "give an absolute path",
        "exists:/x?every=often": "often",
        "exists:/x?evry=1": "known: every",
        "exits:/x": "exists, faulty, file",
        "broken:x": "cannot be loaded",
    }
    for uri, words in refusals.items():
        assert words in hr.refusal("submit", f"--dependency={uri}", "true")
    assert hr.instance.last() == []


def test_a_verdict_may_come_from_another_thread(hr):
    yes, no = hr.gate("yes"), hr.gate("no")
    met, unmet = (hr.sh("true", dependencies=f"piped:{gate.path}") for gate in (yes, no))
    yes.open()
    assert met.wait().success
    no.path.write_text("the archive is offline")
    assert "the archive is offline" in unmet.wait().exception.note


def test_a_scheme_hears_that_its_job_was_canceled(hr):
    job = hr.sh("true", dependencies=f"piped:{hr.gate().path}")
    job.cancel()
    job.wait()
    assert (hr.cwd / "gate.abandoned").read_text() == job.id.dec


@pytest.mark.parametrize("error", ["key", "exit"])
def test_a_fault_before_the_verdict_costs_only_its_own_job(hr, error):
    manager = hr.instance.uptime()["pid"]
    with pytest.raises(headrace.HeadraceError, match="tripped"):
        hr.sh("true", dependencies=f"faulty:validate?error={error}")
    for place in ("watch", "timer"):
        job = hr.sh("true", dependencies=f"faulty:{place}?error={error}")
        assert "tripped" in job.wait().exception.note
    assert hr.sh("true").wait().success
    assert hr.instance.uptime()["pid"] == manager


@pytest.mark.parametrize("error", ["key", "exit"])
@pytest.mark.parametrize("place", ["explain", "abandon"])
def test_a_fault_in_an_optional_method_costs_nothing(hr, place, error):
    manager = hr.instance.uptime()["pid"]
    job = hr.sh("true", dependencies=f"faulty:{place}?error={error}")
    assert f"waits for faulty:{place}" in job.why()
    job.cancel()
    assert job.wait().result == "CANCELED"
    assert hr.instance.uptime()["pid"] == manager


def test_a_scheme_that_is_gone_after_a_restart_fails_its_jobs(hr, dist_info):
    job = hr.sh("true", dependencies=f"exists:{hr.cwd}/never")
    shutil.rmtree(dist_info)
    hr.kill_manager()
    assert "'exists' is unknown" in job.wait().exception.note
