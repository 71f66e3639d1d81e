"""Elastic and timed jobs on a `Model`."""

from support.model import START


def malleable(model, size, mode="tasks", system=None, **elastic):
    """`size` is a range of tasks, or a table of the fields of `Size`."""
    table = {"malleable": True, "on-resize": mode, **elastic}
    size = size if isinstance(size, dict) else {"ntasks": size}
    return model.submit(system={"elastic": table, **(system or {})}, **size)


def size(model, job_id):
    return sum(len(node.cores) for node in model.job(job_id).current.holding.nodes)


def ranks(model, job_id):
    return sorted(model.job(job_id).current.on_rank)


def resizes(model, job_id):
    return [name for name in model.names(job_id) if name in ("grow", "shrink")]


def pass_time(model, seconds):
    """Steps at each timer, as a manager would."""
    end = model.now + seconds
    model.settle()
    while (due := model.core.timers.next_due) is not None and due < end:
        model.tick(max(due - model.now, 0) + 1e-6)
        model.settle()
    model.tick(max(end - model.now, 0))
    model.settle()


def timed(model, ntasks, duration, urgency=16, system=None, **timing):
    times = {key.replace("_", "-"): value for key, value in timing.items()}
    times = {k: v if isinstance(v, str) else START + v for k, v in times.items()}
    system = {"duration": duration, "timing": times, **(system or {})}
    return model.start(ntasks=ntasks, urgency=urgency, system=system)
