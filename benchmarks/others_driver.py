"""Runs jobs on a tool that is a Python library, in whichever Python has it: MODULE CORES.

Each line of input is a JSON triple of a kind of work, a command and a count, and is answered by the
seconds that those jobs took. The end of input stops the tool.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

# Jobs that are independent, jobs that each wait for the one before, or calls of `abs`.
Work = Literal["jobs", "chain", "calls"]
Timer = Callable[[Work, list[str], int], float]


def _run(command: list[str], *after: object) -> None:
    subprocess.check_call(command, stdout=subprocess.DEVNULL)


@contextmanager
def hyperqueue(cores: int) -> Iterator[Timer]:
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    def timed(work: Work, command: list[str], count: int) -> float:
        began, job = time.time(), Job()
        # Without output files, of which there would be two for each task.
        tasks = []
        for _ in range(count):
            after = tasks[-1:] if work == "chain" else []
            tasks.append(job.program(command, deps=after, stdout=None, stderr=None))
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

    def timed(work: Work, command: list[str], count: int) -> float:
        began, futures = time.perf_counter(), []
        if work == "chain":
            for _ in range(count):
                futures.append(client.submit(_run, command, *futures[-1:], pure=False))
        elif work == "calls":
            futures = client.map(abs, range(count), pure=False)
        else:
            futures = client.map(_run, [command] * count, pure=False)
        client.gather(futures)
        return time.perf_counter() - began

    # The threads of one worker, as its manual advises for tasks that do not hold the GIL.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=cores, **options) as client:
        yield timed


@contextmanager
def ray(cores: int) -> Iterator[Timer]:
    # Or it would report its use, look for a route to the internet, and leave a token at home.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    os.environ["HOME"] = os.getcwd()
    import ray

    run, call = ray.remote(_run), ray.remote(lambda number: abs(number))

    def timed(work: Work, command: list[str], count: int) -> float:
        began, results = time.perf_counter(), []
        for number in range(count):
            after = results[-1:] if work == "chain" else []
            results.append(call.remote(number) if work == "calls" else run.remote(command, *after))
        ray.get(results)
        return time.perf_counter() - began

    with ray.init(address="local", num_cpus=cores, include_dashboard=False):
        yield timed


def main() -> None:
    start = {"hyperqueue": hyperqueue, "distributed": distributed, "ray": ray}[sys.argv[1]]
    with open(os.dup(1), "w") as answers:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the tools print there too
        with start(int(sys.argv[2])) as timed:
            for line in sys.stdin:
                print(timed(*json.loads(line)), file=answers, flush=True)


if __name__ == "__main__":
    main()
