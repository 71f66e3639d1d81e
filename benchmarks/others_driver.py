"""Runs jobs on a tool that is a Python library, in whichever Python has it: MODULE CORES.

Each line of input is a JSON pair of a command and a count, and is answered by the seconds that
those jobs took. The end of input stops the tool.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

Timer = Callable[[list[str], int], float]


@contextmanager
def hyperqueue(cores: int) -> Iterator[Timer]:
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    def timed(command: list[str], count: int) -> float:
        began, job = time.time(), Job()
        # Without output files, of which there would be two for each task.
        tasks = [job.program(command, stdout=None, stderr=None) for _ in range(count)]
        # The client looks only once a second, so a last task notes when the others had ended.
        job.program(["touch", "ended"], deps=tasks, stdout=None, stderr=None)
        client.wait_for_jobs([client.submit(job)])
        return os.stat("ended").st_mtime - began

    with LocalCluster(os.path.abspath("server"), WorkerConfig(cores=cores)) as cluster:
        client = cluster.client()
        yield timed


@contextmanager
def distributed(cores: int) -> Iterator[Timer]:
    from distributed import Client

    def timed(command: list[str], count: int) -> float:
        began, call = time.perf_counter(), partial(subprocess.check_call, stdout=subprocess.DEVNULL)
        client.gather(client.map(call, [command] * count, pure=False))
        return time.perf_counter() - began

    # The threads of one worker, as its manual advises for tasks that do not hold the GIL.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=cores, **options) as client:
        yield timed


def main() -> None:
    start = {"hyperqueue": hyperqueue, "distributed": distributed}[sys.argv[1]]
    with open(os.dup(1), "w") as answers:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the tools print there too
        with start(int(sys.argv[2])) as timed:
            for line in sys.stdin:
                print(timed(*json.loads(line)), file=answers, flush=True)


if __name__ == "__main__":
    main()
