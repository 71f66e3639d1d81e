import gc
import os

import hypothesis
import pytest

from support.harness import Sandbox
from support.shell import Shell

pytest_plugins = ["support.model", "support.hosts", "support.skips", "support.slurm"]
pytest.register_assert_rewrite("support.fake_agent", "support.steps")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def _entered(sandbox, monkeypatch):
    # So that a manager which the API starts, and jobs which it submits, are the sandbox's too.
    for key in os.environ.keys() - sandbox.env.keys():
        monkeypatch.delenv(key)
    for key, value in sandbox.env.items():
        monkeypatch.setenv(key, value)
    monkeypatch.chdir(sandbox.cwd)
    yield sandbox
    sandbox.close()


@pytest.fixture
def hr(tmp_path, monkeypatch):
    """Runs `headrace` commands on an instance of the test's own, which starts on demand."""
    yield from _entered(Sandbox(tmp_path), monkeypatch)


@pytest.fixture
def simulated(tmp_path, monkeypatch):
    """Like `hr`, but in this process and on virtual time. Call its `start` first."""
    from support.simulated.sandbox import SimulatedSandbox  # imports the whole product

    yield from _entered(SimulatedSandbox(tmp_path), monkeypatch)


@pytest.fixture
def shell(hr):
    made = Shell(hr)
    yield made
    made.close()


def pytest_collection_finish():
    # The in-process tests make many objects, and each collection would scan every module too.
    gc.freeze()
    gc.set_threshold(50_000)
