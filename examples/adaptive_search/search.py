"""Finds a function's minimum, with each generation of jobs submitted by the one before it.

Run it with `python examples/adaptive_search/search.py`. Nobody knows at the start how many jobs
there will be, and one wait for the DAG covers them all.
"""

import sys
import tempfile
from pathlib import Path

import headrace

TOLERANCE = 0.2
THIS_SCRIPT = [sys.executable, __file__]


def submit_generation(hr: headrace.Instance, work: str, middle: float, step: float) -> None:
    for x in (middle - step, middle, middle + step):
        hr.submit([*THIS_SCRIPT, "evaluate", str(x)], dag="search", makes="scores", cwd=work)
    hr.submit([*THIS_SCRIPT, "choose", str(step)], dag="search", needs="scores", cwd=work)


def evaluate(x: float) -> None:
    Path(f"{x}.score").write_text(str((x - 0.64) ** 2))


def choose(step: float) -> None:
    best = min(Path().glob("*.score"), key=lambda path: float(path.read_text())).stem
    Path("best").write_text(best)
    if step > TOLERANCE:
        with headrace.connect() as hr:
            submit_generation(hr, ".", float(best), step / 2)


def main() -> int:
    with tempfile.TemporaryDirectory() as work, headrace.start() as hr:
        submit_generation(hr, work, 0.5, 0.5)
        status = hr.dag("search").wait()
        print(f"{status.completed} jobs completed")
        if status.success:
            print("the minimum is near", Path(work, "best").read_text())
        return not status.success


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(main())
    {"evaluate": evaluate, "choose": choose}[sys.argv[1]](float(sys.argv[2]))
