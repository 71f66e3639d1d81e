"""Workflows whose order of events once went wrong, and what a wide one costs."""

import pytest

from support.soak import scaled

ON_THE_DAG = {"scheme": "dag", "value": "d"}


def symbol(kind, name="s", **keys):
    return {"scheme": "string", "value": name, "type": kind, "scope": "global", **keys}


def after_ok(job_id):
    return {"scheme": "afterok", "value": str(job_id)}


def submit(model, *dependencies, copies=1, **system):
    return model.submit_many(copies, system={"dependencies": list(dependencies), **system})[-1]


@pytest.fixture
def model(make_model):
    return make_model(cores=4)


def test_a_rerun_that_waits_for_a_dag_sees_the_reruns_of_its_later_members(model):
    submit(model, dag="d")
    waiter = submit(model, ON_THE_DAG)
    member = submit(model, dag="d")
    model.close_dag("d")
    model.settle()
    model.finish(member, 1)
    model.drain()
    reruns = model.rerun(member)
    assert model.drain() == [reruns[member], reruns[waiter]]


def test_a_cycle_through_a_reader_is_found_while_producers_still_run(model):
    submit(model, dag="d")
    submit(model, symbol("out"))
    submit(model, symbol("in"), ON_THE_DAG)
    updater = submit(model, symbol("inout"), dag="d")
    model.close_dag("d")
    model.drain()
    assert "waits in turn" in model.job(updater).fatal.note
    assert not model.core.jobs


def test_an_older_generation_makes_no_cycle_for_a_wait_for_the_first(model):
    submit(model, dag="d")
    submit(model, symbol("out"), ON_THE_DAG)
    submit(model, symbol("in"))
    submit(model, symbol("out"))
    member = submit(model, symbol("in", match="any"), dag="d")
    assert member in model.drain()


def test_a_cycle_that_a_rerun_closes_is_broken(model):
    submit(model, dag="d")
    canceled = submit(model, symbol("out"), ON_THE_DAG)
    submit(model, symbol("out"))
    model.cancel(canceled)
    member = submit(model, symbol("in", when="any"), dag="d")
    model.close_dag("d")
    model.settle()
    model.rerun(canceled)
    model.drain()
    assert "waits in turn" in model.job(member).fatal.note
    assert not model.core.jobs


def test_a_cycle_is_found_again_if_a_restart_loses_the_verdict(model):
    submit(model, dag="d")
    waiter = submit(model, ON_THE_DAG)
    submit(model, symbol("in"), copies=1001)  # more verdicts than one step takes
    member = submit(model, after_ok(waiter), dag="d")
    model.step()
    model.restart()
    model.settle()
    assert "waits in turn" in model.job(member).fatal.note


def test_a_consumer_that_a_cleared_generation_delays_is_not_told_otherwise(model):
    producer = submit(model, symbol("out"))
    model.core.workflows.symbols.clear("global", "s")
    consumer = submit(model, symbol("in"))
    assert not model.warnings
    model.settle()
    assert model.running() == [producer]
    model.finish(producer, 1)
    assert model.running() == [consumer]


def test_many_producers_and_consumers_add_two_events_a_consumer(make_model):
    model, count = make_model(cores=50, checked=False), scaled(2000, 10_000)
    submit(model, symbol("out"), copies=count)
    submit(model, symbol("in"), copies=count)
    order = []
    while model.core.jobs:
        model.settle()
        for job_id in model.running():
            order.append(job_id)
            model.agents[0].exit(job_id)
    assert order == sorted(model.committed)
    assert [model.committed[job_id] for job_id in order] == [10] * count + [12] * count
