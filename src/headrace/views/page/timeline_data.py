"""The timeline's data, as compressed columns that `assets/data.js` reads back.

It travels as base64, so no text of a user's can end the element that holds it.
"""

import base64
import json
import zlib
from collections.abc import Iterable
from itertools import pairwise

from headrace.formats.text import printable
from headrace.views.gather.values import Report
from headrace.views.status import LABELS

_LONGEST_TEXT = 300


def pack(report: Report) -> str:
    origin, end = report.window()
    # Finer ticks would be noise, which does not compress.
    tick = 1e-5 if end - origin < 60 else 1e-4 if end - origin < 3600 else 1e-3
    spans = sorted(report.spans, key=lambda span: span.start)
    # Jobs are numbered as they first appear, which leaves out those that never ran.
    numbers: dict[int, int] = {}
    for span in spans:
        numbers.setdefault(span.job, len(numbers))
    jobs = [report.jobs[index] for index in numbers]
    texts: dict[str, int] = {}
    codes = {status: code for code, status in enumerate(LABELS)}

    def ticks(moment: float) -> int:
        return round((moment - origin) / tick)

    columns = {
        "origin": origin,
        "length": end - origin,
        "tick": tick,
        "statuses": list(LABELS.items()),
        "nodes": [(printable(node.host), node.cores) for node in report.nodes],
        "jobs": {
            "id": [job.id for job in jobs],
            "name": [texts.setdefault(job.name, len(texts)) for job in jobs],
            "detail": [texts.setdefault(job.detail, len(texts)) for job in jobs],
            "status": [codes[job.status] for job in jobs],
            "submitted": _deltas(ticks(job.submitted) for job in jobs),
        },
        "spans": {
            "job": _deltas(numbers[span.job] for span in spans),
            "node": [span.node for span in spans],
            "firstCore": [span.first_core for span in spans],
            "cores": [span.cores for span in spans],
            "start": _deltas(ticks(span.start) for span in spans),
            "length": [ticks(span.end) - ticks(span.start) for span in spans],
            "outcome": [codes[span.outcome] for span in spans],
            "attempt": [span.attempt for span in spans],
        },
        "texts": [printable(text[:_LONGEST_TEXT]) for text in texts],
    }
    packed = zlib.compress(json.dumps(columns, separators=(",", ":")).encode())
    return base64.b64encode(packed).decode()


def _deltas(values: Iterable[int]) -> list[int]:
    return [after - before for before, after in pairwise([0, *values])]
