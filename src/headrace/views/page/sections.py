"""The parts of the page that are plain HTML, and so need no script."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

from headrace.formats.text import plural
from headrace.model.resources.gpus import total
from headrace.views.drawing import svg
from headrace.views.gather.values import Failure, Report
from headrace.views.markup import counted, escaped
from headrace.views.status import LABELS

_KNOCK_ON_NAMES = 12


def summary(report: Report) -> Iterator[str]:
    counts = Counter(job.status for job in report.jobs)
    yield '<section id="summary"><dl class="figures">'
    for name, value, note in _figures(report, counts):
        yield f"<div><dt>{name}</dt><dd>{value}</dd><dd class='note'>{note}</dd></div>"
    yield '</dl><svg class="shares" width="100%" height="8" aria-hidden="true">'
    present = [status for status in LABELS if counts[status]]
    # A few failures among many jobs must still show.
    weights = [max(counts[status], len(report.jobs) / 250) for status in present]
    x = 0.0
    for status, weight in zip(present, weights, strict=True):
        share = 100 * weight / sum(weights)
        yield f'<rect class="share {status}" x="{x:.2f}%" width="{share:.2f}%" height="8"/>'
        x += share
    yield '</svg><p class="legend">'
    for status in present:
        yield f'<span class="key {status}"><b>{counts[status]:,}</b> {LABELS[status]}</span>'
    yield "</p></section>"


def _figures(report: Report, counts: Counter[str]) -> Iterator[tuple[str, str, str]]:
    start, end = report.window()
    cores = sum(node.cores for node in report.nodes)
    used = sum(s.cores * max(0, s.end - max(s.start, start)) for s in report.spans)
    retried = len({(s.job, s.attempt) for s in report.spans if s.outcome == "retried"})
    first = {s.job: s.start for s in report.spans if s.attempt == 1}
    waits = [max(0, started - report.jobs[job].submitted) for job, started in first.items()]
    yield "Jobs", f"{len(report.jobs):,}", f"{counted(retried, 'attempt')} retried"
    yield "Failed", f"{counts['failed'] + counts['timeout']:,}", f"{counts['knock_on']:,} knock-on"
    if not (waits and cores and end > start):
        return
    yield "Elapsed", duration_text(end - start), "first start to last end"
    size = f"of {counted(cores, 'core')} on {counted(len(report.nodes), 'node')}"
    yield "Utilisation", f"{used / (cores * (end - start)):.0%}", size
    yield "Core time", _time_held(used), "held"
    if gpus := total(node.number for node in report.gpus):
        held = sum(node.seconds for node in report.gpus)
        yield (
            "GPU time",
            _time_held(held),
            f"{held / (gpus * (end - start)):.0%} of {plural(gpus, 'GPU')}",
        )
    yield "Median wait", duration_text(median(waits)), f"longest {duration_text(max(waits))}"


def _time_held(seconds: float) -> str:
    return f"{seconds / 3600:,.1f}h" if seconds >= 3600 else duration_text(seconds)


def duration_text(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:,}h {minutes}m" if hours else f"{minutes}m {rest}s"


def gpus(report: Report) -> Iterator[str]:
    start, end = report.window()
    if not (report.gpus and end > start):
        return
    yield '<section id="gpus"><header><h2>GPUs</h2>'
    yield '<span class="note">A share counts as its fraction.</span></header>'
    yield '<div class="scroll"><table><thead><tr><th>Node<th>Model<th class="number">GPUs'
    yield '<th class="number">Time held<th class="number">Utilisation<tbody>'
    for host, number, kinds, seconds in report.gpus:
        yield f'<tr><td>{escaped(host, 200)}<td>{escaped(kinds, 200)}<td class="number">{number}'
        yield f'<td class="number">{_time_held(seconds)}'
        yield f'<td class="number">{seconds / ((number or 1) * (end - start)):.0%}'
    yield "</table></div></section>"


def diagrams(report: Report) -> Iterator[str]:
    for name, caption, graph in report.diagrams:
        yield f'<section class="diagram"><header><h2>DAG {escaped(name, 200)}</h2>'
        yield f'<span class="note">{escaped(caption)}</span></header>'
        yield f"{svg.draw(graph)}</section>"
    if report.more_diagrams:
        yield '<p class="note">Earlier DAGs are left out; <code>--dag NAME</code> shows one.</p>'


def failures(report: Report) -> Iterator[str]:
    total = len(report.failures) + report.more_failures
    note = counted(total, "root cause") if total else "No job has failed by itself."
    yield '<section id="failures"><header><h2>Failures</h2>'
    yield f'<span class="note">{note}</span></header>'
    if report.failures:
        yield '<div class="scroll"><table><thead><tr><th>Job<th>Name<th>Result<th>Why'
        yield '<th class="number">Took down<tbody>'
        yield from map(_failure, report.failures)
        yield "</table></div>"
    if report.more_failures:
        yield f'<p class="note">And {report.more_failures:,} more, which '
        yield "<code>headrace jobs -f failed,timeout</code> lists.</p>"
    yield from _knock_on(report)
    yield "</section>"


def _failure(failure: Failure) -> str:
    rerun = ' <span class="tag">rerun</span>' if failure.was_rerun else ""
    return (
        f'<tr><td><button class="job">{escaped(failure.id)}</button>'
        f'<td class="name">{escaped(failure.name, 200)}'
        f'<td class="result"><span class="key {failure.status}">{LABELS[failure.status]}</span>'
        f'{rerun}<td class="why">{escaped(failure.why)}'
        f'<td class="number">{f"{failure.took_down:,}" if failure.took_down else ""}'
    )


def _knock_on(report: Report) -> Iterator[str]:
    names = Counter(job.name for job in report.jobs if job.status == "knock_on")
    if not names:
        return
    listed = names.most_common(_KNOCK_ON_NAMES)
    yield f'<p id="knock-on"><span class="key knock_on">{counted(names.total(), "job")} '
    yield "never ran because of another:</span> "
    yield ", ".join(f"<code>{escaped(name, 80)}</code> ({count:,})" for name, count in listed)
    if rest := names.total() - sum(count for _, count in listed):
        yield f", and {rest:,} more"
    yield "</p>"
