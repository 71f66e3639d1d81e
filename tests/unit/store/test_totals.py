"""Counts and accounting, on virtual time."""

from headrace.store import usage

from support.model import START

DAY = 86400


def counts(model):
    return {(queue, status): n for queue, status, n in model.store.counts() if n}


def totals(model, by="name", since=0):
    return usage.ended_usage(model.database.connection, by, since)


def run_for(model, seconds, **options):
    job = model.start(**options)
    model.tick(seconds)
    model.finish(job)
    return job


def test_counts_follow_a_job_through_a_change_of_queue_and_a_restart(make_model):
    model = make_model()
    running, waiting = model.start(), model.start(system={"queue": "a"})
    model.update(waiting, {"attributes.system.queue": "b"})
    model.step()
    assert counts(model) == {("", "RUN"): 1, ("b", "SCHED"): 1}
    model.restart()
    model.connect_all()
    model.finish(running, 1)
    model.finish(waiting)
    assert counts(model) == {("", "FAILED"): 1, ("b", "COMPLETED"): 1}


def test_a_node_is_charged_until_its_own_release(make_model):
    model = make_model(nodes=2, cores=4, gpus=1)
    job = model.start(nodes=2)
    model.tick(10)
    model.agents[1].exit(job)
    model.settle()
    model.tick(20)
    model.finish(job)
    assert totals(model) == {"app": (1, 4 * 40, 40, 40, 1.0, 0)}


def test_every_attempt_is_charged_but_not_the_wait_between_them(make_model):
    model = make_model()
    job = model.start(system={"retry": {"count": 1, "delay": 100}})
    model.tick(5)
    model.finish(job, 1)
    model.tick(100)
    model.settle()
    model.tick(7)
    model.finish(job)
    assert totals(model)["app"][:2] == (1, 12)


def test_since_cuts_within_a_day_and_between_days(make_model):
    model = make_model()
    run_for(model, 1)
    model.tick(2 * DAY)
    run_for(model, 10)
    run_for(model, 100)
    assert totals(model)["app"][:2] == (3, 111)
    assert totals(model, since=START + DAY)["app"][:2] == (2, 110)
    assert totals(model, since=START + 2 * DAY + 50)["app"][:2] == (1, 100)
    assert totals(model, since=START + 2 * DAY + 500) == {}


def test_totals_outlive_a_purge_and_ids_and_cursors_are_never_reused(make_model):
    model = make_model()
    job = run_for(model, 10, userid=7)
    last_seq = model.store.events.last_seq
    assert model.store.purge.remove_jobs([job]) == 1
    model.database.commit()
    model.tick(-1000)
    model.restart()
    assert totals(model, "user") == {7: (1, 10, 0, 10, 0.5, 0)}
    assert counts(model) == {("", "PURGED"): 1}
    assert model.store.events.last_seq == model.store.purge.journal_horizon == last_seq
    assert model.submit() > job
