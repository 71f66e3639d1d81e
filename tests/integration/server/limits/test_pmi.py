"""What a task may send to its agent over PMI."""

import sys

TASK = """
import os, socket, sys
pmi = socket.socket(fileno=int(os.environ["PMI_FD"]))
try:
    pmi.sendall(b"cmd=put key=k value=" + b"v" * int(sys.argv[1]) + b"\\n")
    print(pmi.recv(100).decode().strip() or "hung up")
except ConnectionError:
    print("hung up")
"""


def test_a_line_may_have_4_kib(capped):
    capped.start()
    for size, answer in ((4076, "cmd=put_result rc=0"), (60_000, "hung up"), (10**7, "hung up")):
        done = capped("run", "-n2", sys.executable, "-c", TASK, size)
        assert done.stdout.splitlines() == [answer] * 2
