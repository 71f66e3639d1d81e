"""The one sentence that says what a job waits for, or how and why it ended."""

from collections.abc import Iterable
from datetime import datetime
from itertools import islice

from headrace.core.job import Job
from headrace.core.queue.reasons import Reasons, holders_of
from headrace.core.why.forecast import Forecast, Forecasts, latest
from headrace.core.why.inquiry import Inquiry, named
from headrace.core.why.past_wait import describe_past_wait
from headrace.core.why.predicted import describe_prediction
from headrace.core.why.reserved import Reserved
from headrace.core.why.resizes import describe_resizes
from headrace.core.why.runtimes import Estimate, Unknown
from headrace.core.why.sized import describe_size
from headrace.core.why.supply import awaited_providers
from headrace.core.why.suspended import describe_suspension, prospect_of_turn
from headrace.core.why.use import describe_use
from headrace.core.workflow.rule_sets import RULE_DEPENDENCY
from headrace.core.workflow.waits import Obstacle
from headrace.formats import duration
from headrace.formats.jobid import JobID
from headrace.formats.sizes import encode_size
from headrace.formats.text import plural
from headrace.formats.tree import get_path
from headrace.model.job.attempt import Attempt
from headrace.model.job.explanation import OUTPUT_LOST, Explanation
from headrace.model.job.outcome import ONLY_SENT_AHEAD, describe_end
from headrace.model.job.states import CLEANUP, DEPEND, INACTIVE, RUN, SCHED, Result
from headrace.model.job.suggestions import ran_out
from headrace.model.resources.rset import describe

_OBSTACLES_NAMED = 3
_STDERR_LINES = 3


def explain(inquiry: Inquiry, forecasts: Forecasts, job: Job, to_owner: bool) -> Explanation:
    facts: Explanation = {
        "why": "",
        "status": job.result or job.state,
        "root_cause": None,
        "stderr": [],
        "estimate": None,
    }
    if job.state is INACTIVE:
        text = _ended(inquiry, job, facts, to_owner)
    elif job.state in (RUN, CLEANUP):
        paused = job.current.suspension and job.current.live and not job.stop_reason
        text = describe_suspension(inquiry, job) if paused else _running(inquiry, job)
        text += _split(inquiry, job)
    elif job.state is DEPEND:
        text = _depending(inquiry, forecasts.for_question(inquiry), job, facts)
    else:
        text = _queued(inquiry, forecasts.for_question(inquiry), job, facts)
    if job.state in (RUN, CLEANUP, INACTIVE):
        text += describe_use(job, inquiry.now) + describe_past_wait(inquiry, job, facts)
    if job.state in (SCHED, RUN) and job.priority:
        text += describe_prediction(inquiry, job, facts)
    text += describe_size(job)
    if job.memo and OUTPUT_LOST in job.memo:
        text += f"; {job.memo[OUTPUT_LOST]}"
    if left_out := inquiry.history.output_left_out(job.id):
        text += f"; its output passed the limit, and {encode_size(left_out)} of it was left out"
    facts["why"] = f"{named(job)} {text}"
    return facts


def _ended(inquiry: Inquiry, job: Job, facts: Explanation, to_owner: bool) -> str:
    culprit: Job | None = job
    text = describe_end(job.fatal, job.waitstatus)
    if job.cause and job.fatal:
        text = f"never ran, because its {job.fatal.note}"
        culprit = inquiry.history.job(job.cause["id"]) if "id" in job.cause else None
    elif job.fatal and job.fatal.note.endswith(ONLY_SENT_AHEAD):
        text = f"is not known to have run, and {text}"
    elif job.attempt and job.t_run and job.t_cleanup:
        hosts = describe(job.attempt.resources.nodes).nodelist
        seconds = job.t_cleanup - job.t_run - job.attempt.time_suspended(job.t_cleanup)
        ran = f"ran for {duration.encode(max(0, seconds))} on {hosts}{_as_alternative(job)}"
        attempts = f" in attempt {job.attempt.number}" if job.attempt.number > 1 else ""
        text = f"{ran}{attempts} and {text}"
    if job.result is Result.COMPLETED and (unmade := sorted({*job.promised} - {*job.emitted})):
        text += f", but a job within it failed to make {', '.join(unmade[:_OBSTACLES_NAMED])}"
    if culprit and culprit.result is not Result.COMPLETED:
        facts["root_cause"] = culprit.id
        if (to_owner or culprit.userid == job.userid) and (lines := _last_stderr(inquiry, culprit)):
            facts["stderr"] = lines
            whose = "its" if culprit is job else f"{JobID(culprit.id)}'s"
            quoted = " / ".join(f'"{line}"' for line in lines)
            text += f"; {whose} {_stream_name(inquiry, culprit)} ends: {quoted}"
    was_due_again = job.template.retry.times or ran_out(job.fatal)
    if job.has_piped_input and was_due_again and job.result in (Result.FAILED, Result.TIMEOUT):
        text += "; it was not retried, because its piped input is gone"
    if rerun := inquiry.history.rerun_of(job.id):
        text += f"; it was rerun as {JobID(rerun)}"
    return text


def _last_stderr(inquiry: Inquiry, job: Job) -> list[str]:
    data = inquiry.history.stderr_tail(job.id, job.attempt.number) if job.attempt else b""
    lines = [line.strip() for line in data.decode(errors="replace").splitlines() if line.strip()]
    return [line if len(line) <= 200 else "..." + line[-200:] for line in lines[-_STDERR_LINES:]]


def _stream_name(inquiry: Inquiry, job: Job) -> str:
    """In a file that takes both streams, the last lines may be of either."""
    template = inquiry.history.template(job.id)
    streams = get_path(template, "attributes.system.shell.options.output", {})
    path, stderr = get_path(streams, "stdout.path"), streams.get("stderr", {})
    shared = path and stderr.get("path", None if "type" in stderr else path) == path
    return "output" if shared else "stderr"


def _running(inquiry: Inquiry, job: Job) -> str:
    attempt, now = job.attempt, inquiry.now
    assert attempt and job.t_run
    hosts = _hosts(attempt, attempt.held)
    for key in attempt.live:
        if stall := attempt.shards[key].stall:
            seconds = duration.encode(max(0, now - stall[1]))
            waits = f"has been waiting on {_hosts(attempt, [key])} for {seconds} to {stall[0]}"
            return (
                f"{describe_end(job.stop_reason, None)}, and {waits}" if job.stop_reason else waits
            )
    if reason := job.stop_reason:
        what = "its tasks" if attempt.live else "the epilog"
        return f"{describe_end(reason, None)}, and waits for {what} on {hosts} to end"
    if attempt.scripts.in_prolog and not attempt.started_count:
        return f"waits for the prolog on {_hosts(attempt, attempt.awaiting_prolog)}"
    if not attempt.live:
        return f"has ended its tasks, and waits for the epilog on {hosts}"
    text = f"has been running on {hosts} for {duration.encode(max(0, now - job.t_run))}"
    text += _as_alternative(job)
    if attempt.free_repeats:
        cause = "at no retry's cost" if job.template.auto else "for a resize or a requeue"
        text += f" in attempt {attempt.number} ({attempt.free_repeats} {cause})"
    elif attempt.number > 1:
        text += f" in attempt {attempt.number} of {job.template.retry.times + 1}"
    if attempt.limit.paused:
        text += f" ({duration.encode(attempt.limit.paused)} of that suspended)"
    if attempt.limit.expiration:
        text += (
            f", with {duration.encode(max(0, attempt.limit.expiration - now))} of its limit left"
        )
    return text + describe_resizes(inquiry, job)


def _as_alternative(job: Job) -> str:
    return f" as alternative {number}" if (number := job.current.shape) else ""


def _split(inquiry: Inquiry, job: Job) -> str:
    if not job.shape.grouping.span:
        return ""
    names = inquiry.core.registry.providers_of(job.current.on_rank)
    return f"; it is split over the providers {' and '.join(names)}" if names[1:] else ""


def _hosts(attempt: Attempt, shards: Iterable[int]) -> str:
    return describe(attempt.shares_of(shards)).nodelist


def _depending(inquiry: Inquiry, forecast: Forecast, job: Job, facts: Explanation) -> str:
    obstacles = list(islice(inquiry.core.workflows.obstacles(job), 20))
    text = "waits for " + ", and for ".join(map(_phrase, obstacles[:_OBSTACLES_NAMED]))
    if not obstacles and RULE_DEPENDENCY in job.dependencies:
        return "waits for a rule of its jobspec to start it"
    if not obstacles:
        return "has met its dependencies, and is about to be queued"
    if (more := len(job.dependencies) - len(obstacles[:_OBSTACLES_NAMED])) > 0:
        text += f", and has {more} more to meet"
    if job.urgency and job.template.timing.start_at > inquiry.now:
        risk = Reserved(inquiry.core, inquiry.now).risk(job)
        text += (
            f"; its --start-at is at risk, since {risk}" if risk else "; its --start-at is reserved"
        )
    return text + _estimate(latest(list(map(forecast.until_clear, obstacles))), facts)


def _phrase(obstacle: Obstacle) -> str:
    if obstacle.until is not None:
        return f"{obstacle.phrase}, {datetime.fromtimestamp(obstacle.until):%b %d %H:%M:%S}"
    example = next(iter(obstacle.jobs), None)
    if example is None:
        return obstacle.phrase
    if example.running:
        doing = "running"
    elif example.state is DEPEND:
        doing = "waiting in turn"
    else:
        doing = "queued" if example.priority else "held"
    shown = str(JobID(example.id))
    if shown in obstacle.phrase:
        return obstacle.phrase.replace(shown, f"{shown} ({example.name}, {doing})")
    link = "such as" if obstacle.how_many > 1 else "namely"
    return f"{obstacle.phrase}, {link} {shown} ({example.name}, {doing})"


def _queued(inquiry: Inquiry, forecast: Forecast, job: Job, facts: Explanation) -> str:
    core, opening = inquiry.core, ""
    if job.attempt:
        failure = describe_end(job.attempt.outcome.failure, job.attempt.outcome.waitstatus)
        opening = f"{failure} in attempt {job.attempt.number}, and "
    now = inquiry.now
    reason = Reasons(core, now, inquiry.instance_runs).of(job)
    facts["reason"] = reason.kind
    facts["estimate"] = reason.estimate and max(0.0, reason.estimate - now)
    text = opening + reason.text
    if entry := core.prefetch.entry_of(job.id):
        text += f", and has been sent ahead to {core.registry.known[entry.stream.rank].whole.host}"
    if providers := awaited_providers(core, job, reason):
        facts["providers"] = list(providers)
    supply = "".join(f"; {phrase}" for phrase in providers.values())
    if not reason.in_turn:
        return text + supply
    ahead = forecast.ahead_of(job)
    if ahead.first:
        count = ("" if ahead.exact else "about ") + plural(ahead.jobs, "queued job")
        text += f", behind {count}, first {named(ahead.first)}"
    elif running := holders_of(core, job):
        others = f" and {plural(len(running) - 1, 'other job')}" if running[1:] else ""
        text += f", in use by {named(running[0])}{others}"
    text, planned = text + supply, facts["estimate"]
    if turn := prospect_of_turn(inquiry, job):
        facts["estimate"] = None
        return f"{text}; {turn}"
    return text + _estimate(forecast.until_start(job, ahead) if planned is None else planned, facts)


def _estimate(estimate: Estimate, facts: Explanation) -> str:
    if isinstance(estimate, Unknown):
        return "; there is no estimate of when" + (estimate.reason and f", since {estimate.reason}")
    facts["estimate"] = estimate
    return f"; the estimate is {duration.encode(max(estimate, 0.001))} from now"
