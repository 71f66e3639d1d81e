"""The templates, and the filters with which they write values."""

import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from headrace.formats import duration
from headrace.formats.sizes import encode_size
from headrace.formats.text import printable, storable
from headrace.model.resources.gpus import Gpu
from headrace.system.users import username
from headrace.views.dags import state_of
from headrace.views.events import details_of
from headrace.views.fields import MORE_FIELDS, runtime
from headrace.views.gather.detail import TAIL_LINES
from headrace.views.markup import counted, escaped, shortened
from headrace.views.page.sections import duration_text
from headrace.views.status import LABELS, status_of, summary_of

SCRIPTS = ("live.js", "keys.js", "choice.js")  # of every view

_JOB_ID = re.compile(r"\bƒ([1-9A-HJ-NP-Za-km-z]{1,11})\b")


def render(template: str, values: Mapping[str, Any]) -> str:
    return _TEMPLATES.get_template(template).render(values, now=time.time())


def address(path: str, **query: object) -> str:
    """Below the token. Parameters that are None or empty are left out."""
    given = {key: storable(str(value)) for key, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def _spelled_out(value: object) -> object:
    """Escaping follows. This shows the characters that would be invisible or reorder the line."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return "" if value is None else value


def _moment(timestamp: float | None) -> Markup:
    """In UTC, which `live.js` turns into the reader's own time."""
    if not timestamp:
        return Markup()
    text = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp))
    return Markup('<time datetime="{0}">{0}</time>').format(text)


def _with_job_links(text: str, root: str) -> Markup:
    link = rf'<a class="id" href="{root}/jobs/f\1">ƒ\1</a>'
    return Markup(_JOB_ID.sub(link, escaped(text, 4000)))


def _shares(counts: Mapping[str, float], total: float) -> list[tuple[str, float, float]]:
    """The left edge and width of each part of a bar, in percent. Even a tiny part shows."""
    weights = {key: max(count, total / 100) for key, count in counts.items() if count > 0}
    whole = sum(weights.values()) + max(0, total - sum(counts.values()))
    parts, left = [], 0.0
    for key, weight in weights.items():
        parts.append((key, round(left, 2), round(100 * weight / whole, 2)))
        left += 100 * weight / whole
    return parts


_TEMPLATES = Environment(
    loader=PackageLoader("headrace.views.web"),
    autoescape=True,
    finalize=_spelled_out,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {
    "address": address,
    "shares": _shares,
    "LABELS": LABELS,
    "SCRIPTS": SCRIPTS,
    "TAIL_LINES": TAIL_LINES,
}
_TEMPLATES.filters |= {
    "command": MORE_FIELDS["command"].value,
    "counted": counted,
    "dag_state": state_of,
    "details": details_of,
    "duration": lambda seconds: duration_text(max(0, seconds)),
    "gpu_kind": lambda gpu: Gpu.from_dict(gpu).describe(),
    "limit": duration.encode,
    "metrics": MORE_FIELDS["metrics"].value,
    "moment": _moment,
    "number": lambda number: f"{round(number, 2):,}".removesuffix(".0"),
    "params": MORE_FIELDS["params"].value,
    "runtime": runtime,
    "sentence": lambda text: f"{text[:1].upper()}{shortened(text[1:], 1000)}.",
    "shortened": shortened,
    "size": lambda size: encode_size(int(size)),
    "status": status_of,
    "summary": summary_of,
    "username": username,
    "with_job_links": _with_job_links,
}
