"""Before glibc 2.29, `posix_spawn` cannot change the directory."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace.agent.launch import spawn
from headrace.agent.launch.invocation import Environment, Invocation


@pytest.mark.parametrize("may_unshare", [True, False])
def test_a_task_gets_its_directory_and_the_agent_keeps_its_own(tmp_path, monkeypatch, may_unshare):
    monkeypatch.setattr(spawn, "CAN_CHANGE_DIRECTORY", False)
    if not may_unshare:
        monkeypatch.setattr(spawn, "have_own_directory", lambda: False)
    before, (reader, writer) = os.getcwd(), os.pipe()
    pwd = Invocation([b"sh", b"-c", b"pwd -P"], Environment({}), {})
    task = spawn.Spawn(b"/bin/sh", pwd, (reader, writer, writer), bytes(tmp_path))
    with ThreadPoolExecutor(1) as worker:
        os.waitpid(worker.submit(spawn.spawn, task).result(), 0)
    os.close(writer)
    with open(reader) as output:
        assert (output.read(), os.getcwd()) == (f"{tmp_path.resolve()}\n", before)
