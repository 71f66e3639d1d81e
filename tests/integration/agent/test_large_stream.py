"""More than any process may hold, through `run cat`."""

import hashlib
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.soak import scaled

MEGABYTES = scaled(300, 1024)
MOST_MEMORY = 200 * 2**20


@pytest.fixture
def big(hr):
    yield hr.start("--test-size=1", "--test-cores=2")
    hr.close()
    shutil.rmtree(hr.state)


def peak_memory(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def send(pipe):
    block, digest = random.Random(0).randbytes(2**20 - 8), hashlib.sha1()
    for number in range(MEGABYTES):
        digest.update(piece := number.to_bytes(8) + block)
        pipe.write(piece)
    pipe.flush()
    return digest.digest()


def receive(pipe, megabytes, digest):
    for _ in range(megabytes):
        digest.update(pipe.read(2**20))


@pytest.mark.timeout(1200)
def test_a_large_stream_passes_whole_in_bounded_memory_while_others_are_served(big):
    run, live, later = big.spawn("run", "cat", text=False), hashlib.sha1(), hashlib.sha1()
    with ThreadPoolExecutor() as threads:
        try:
            sent = threads.submit(send, run.stdin)
            receive(run.stdout, 100, live)
            assert big("run", "echo", "served").stdout == "served\n"
            receive(run.stdout, MEGABYTES - 100, live)
        except BaseException:
            run.kill()  # or the sender would never return
            raise
    peaks = {"run": peak_memory(run.pid)}
    assert run.communicate() == (b"", b"")
    assert run.returncode == 0
    assert live.digest() == sent.result()

    attach = big.spawn("job", "attach", big.instance.last(2)[1].id, text=False)
    receive(attach.stdout, MEGABYTES - 2, later)
    peaks["attach"] = peak_memory(attach.pid)
    later.update(attach.stdout.read())
    assert later.digest() == sent.result()

    peaks["manager"] = peak_memory(big.instance.uptime()["pid"])
    peaks["agent"] = peak_memory(big.agent_pid())
    assert max(peaks.values()) < MOST_MEMORY, peaks
