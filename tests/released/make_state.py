"""Writes a state directory as a crash leaves it, for later versions to open.

Run it once for a release: `PYTHONPATH=tests python tests/released/make_state.py`.
"""

import json
import os
import signal
import tarfile
import tempfile
import time
from pathlib import Path

import headrace

from support.harness import Sandbox, await_lines, kill_and_wait, wait_for_exit

ARCHIVE = Path(__file__).with_name(f"state-{headrace.__version__}.tar.xz")


def submit(hr, name, script="true", **options):
    return hr.sh(script, name=name, cwd="/", env={"PATH": "/usr/bin:/bin"}, **options)


def make_history(hr):
    hr.start("--test-size=2", "--test-cores=2", config="node.kill-grace = '1h'")
    purged = submit(hr, "purged")
    purged.wait()
    hr.instance.purge(purged)
    submit(hr, "completed", "echo out; echo err >&2", waitable=True).wait()
    submit(hr, "timeout", "exec sleep 1000", time_limit=0.1).wait()
    submit(hr, "canceled", urgency="hold").cancel()
    submit(hr, "failed", "exit 3", dag="broken", makes=["a"])
    submit(hr, "knock-on", dag="broken", needs=["a"]).wait()
    submit(hr, "first stage", dag="flow", makes=["a"]).wait()
    hr("shutdown")


def crash(hr):
    hr.start()
    submit(hr, "held", "echo released", urgency="hold", dag="flow", needs=["a"], makes=["b"])
    submit(hr, "last stage", "echo last", dag="flow", needs=["b"])
    hr.instance.dag("flow").close()
    hr.instance.drain_nodes([1], "kept")
    spooled = submit(hr, "spooled", "trap 'echo late; exit 0' USR1; echo $$; while :; do :; done")
    stubborn = submit(hr, "cleanup", "trap '' TERM; echo $$; exec sleep 1000")
    pids = [int(*await_lines(job)) for job in (spooled, stubborn)]
    stubborn.cancel()
    hr.instance.undrain_nodes([1])
    running = submit(hr, "running", "echo $$; exec sleep 1000", cores_per_task=2)
    pids += map(int, await_lines(running))
    hr.instance.drain_nodes([1], "kept")
    submit(hr, "queued", "echo queued")
    agents = [hr.agent_pid(rank) for rank in (0, 1)]
    hr.kill_manager()
    os.kill(pids[0], signal.SIGUSR1)
    wait_for_exit(pids[0])
    time.sleep(1)  # for the agent to spool the exit, which the test of the archive confirms
    for pid in (*agents, *pids[1:]):
        kill_and_wait(pid)


def pack(state):
    """With nothing of the machine that made it."""
    owner = {"host": "elsewhere", "pid": 1000, "runtime_dir": "/tmp/headrace-gone", "ended": None}
    (state / "owner.json").write_text(json.dumps(owner | {"cpus": [0, 1], "gpus": None}))
    for path in state.glob("spool/*/identity.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"boot": "an earlier one"}))
    (state / "headrace.log").write_text("")

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(state, "state", filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        sandbox = Sandbox(Path(root))
        make_history(sandbox)
        crash(sandbox)
        pack(sandbox.state)
