"""Brings a model to where it sends jobs ahead."""


def exit_one(model):
    model.settle()
    model.tick(0.001)
    model.finish(model.running()[0])


def stream_until_prefetched(model, at_least=3, **options):
    """Runs short jobs, submitting more as needed. Returns the ids that are then prefetched."""
    for _ in range(200):
        model.settle()
        if len(model.agents[0].prefetched) >= at_least:
            return list(model.core.prefetch.jobs)
        if sum(bool(job.priority) for job in model.core.jobs.values()) < 12:
            model.submit_many(6, urgency=1, **options)
        exit_one(model)
    raise AssertionError("no job was ever sent ahead")
