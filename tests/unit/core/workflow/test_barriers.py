"""Many jobs that depend on one long list of ids."""

from collections import Counter
from types import SimpleNamespace

import pytest

from headrace.errors import RefusedError
from headrace.formats.jobid import JobID
from headrace.server.instance.history import purge_ids

MANY = 120  # on each side, which is enough for the list to be shared


def after(ids, scheme="afterok"):
    return {"scheme": scheme, "value": ",".join(map(str, ids))}


def depend(model, *dependencies, copies=MANY):
    return model.submit_many(copies, system={"dependencies": list(dependencies)})


def end(model, ids, code=0):
    for job_id in ids:
        model.agents[0].exit(job_id, code)
    model.settle()


def restart(model):
    model.step()
    model.restart()
    model.connect_all()
    model.settle()


@pytest.fixture
def model(make_model):
    return make_model(cores=2 * MANY, checked=False)


@pytest.fixture
def targets(model):
    ids = model.submit_many(MANY)
    model.settle()
    return ids


def test_a_thousand_after_a_thousand_cost_what_a_symbol_would(make_model):
    model, statements = make_model(cores=500, checked=False), []
    first = model.submit_many(1000)
    model.step()
    model.database.connection.set_trace_callback(statements.append)
    second = depend(model, after(first), copies=1000)
    restart(model)
    assert len(statements) < 15_000
    model.database.connection.set_trace_callback(None)
    while model.core.jobs:
        end(model, model.running())
    started = [job_id for job_id, event in model.journal if event.name == "alloc"]
    assert started == first + second
    assert {model.committed[job_id] for job_id in second} == {model.committed[first[0]] + 2}


def test_a_few_jobs_keep_an_event_for_each_id(model, targets):
    jobs = depend(model, after(targets), copies=3)
    model.settle()
    assert len(model.events(jobs[-1], "dependency-add")) == MANY


def test_each_condition_is_a_dependency_of_its_own(model, targets):
    jobs = depend(model, after(targets[1:]), after(targets[:1], "afternotok"), after(targets[1:2]))
    model.settle()
    assert list(model.job(jobs[0]).dependencies) == [
        f"after-success={JobID(targets[1])}+{MANY - 2}",
        f"after-failure={JobID(targets[0])}",
    ]
    end(model, targets[1:])
    assert model.running() == targets[:1]
    end(model, targets[:1], 1)
    assert model.running() == jobs


def test_one_failure_takes_all_down_and_a_rerun_brings_all_back(model, targets):
    jobs = depend(model, after(targets))
    end(model, targets[5:7], 1)
    assert Counter(model.job(job).cause["id"] for job in jobs) == {targets[5]: MANY}
    reruns = model.rerun(*targets[5:7])
    model.settle()
    end(model, targets[:5] + targets[7:])
    model.store.purge.remove_jobs(targets[:6])
    restart(model)
    end(model, [reruns[targets[6]]])
    assert model.running() == [reruns[targets[5]]]
    end(model, model.running())
    assert model.running() == [reruns[job] for job in jobs]


def test_a_target_that_was_purged_after_its_success_still_counts(model, targets):
    jobs = depend(model, after(targets))
    end(model, targets[1:])
    model.store.purge.remove_jobs(targets[1:])
    restart(model)
    assert model.running() == targets[:1]
    end(model, targets[:1])
    assert model.running() == jobs


def test_a_failure_reaches_the_rest_despite_a_purge_and_a_restart_in_the_middle(model, targets):
    jobs = depend(model, after(targets), copies=1500)  # more verdicts than one step takes
    model.agents[0].exit(targets[0], 1)
    model.deliver(0)
    model.step()
    engine = SimpleNamespace(core=model.face, store=model.store)
    next(purge_ids(engine, targets[:1]))
    model.database.commit()
    assert model.job(targets[0])
    restart(model)
    assert model.core.jobs.keys().isdisjoint(jobs)


def test_targets_that_have_ended_are_judged_at_submit(model, targets):
    end(model, targets)
    met, unmet = depend(model, after(targets)), depend(model, after(targets, "afternotok"))
    model.settle()
    assert model.running() == met
    assert model.job(unmet[-1]).fatal.type == "dependency"


def test_other_dependencies_times_jobs_have_a_limit(make_model):
    model = make_model(checked=False)
    needs = [{"scheme": "string", "value": f"s{n}", "type": "in"} for n in range(101)]
    with pytest.raises(RefusedError, match=r"1,000 jobs with 101 dependencies each.*100,000"):
        depend(model, *needs, copies=1000)
    assert not model.core.jobs
    gate = depend(model, *needs, copies=1)
    assert len(depend(model, after(gate), copies=1000)) == 1000
