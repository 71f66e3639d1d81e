"""A renamed job counts for `singleton` under its new name."""

import pytest

from headrace.errors import RefusedError
from headrace.model.job.states import DEPEND
from headrace.model.jobspec.updates import NAME_PATH


@pytest.fixture(params=["live", "restarted"])
def model(request, make_model):
    model = make_model(cores=4)

    def rename(job_id, name):
        model.update(job_id, {NAME_PATH: name})
        model.settle()
        if request.param == "restarted":
            model.restart()
            model.connect_all()
            model.settle()

    model.rename = rename
    return model


def held(model, name, singleton=True):
    dependencies = [{"scheme": "singleton", "value": ""}] * singleton
    system = {"dependencies": dependencies, **({"job": {"name": name}} if name else {})}
    job_id = model.submit(urgency=0, system=system)
    model.settle()
    return job_id


def waits(model, job_id):
    model.settle()
    return model.job(job_id).state is DEPEND


@pytest.mark.parametrize("singleton", [True, False])
def test_it_frees_its_old_name_and_takes_the_new(model, singleton):
    first, second = held(model, "a", singleton), held(model, "a")
    assert waits(model, second)
    model.rename(first, "b")
    third = held(model, "b")
    assert not waits(model, second) and waits(model, third)
    model.cancel(first)
    assert not waits(model, third)


def test_a_waiting_singleton_waits_for_the_jobs_of_its_new_name(model):
    old, new, job = held(model, "a"), held(model, None, singleton=False), held(model, "a")
    model.rename(new, "b")
    model.rename(job, "b")
    model.cancel(old)
    assert waits(model, job)
    model.rename(job, "c")
    assert not waits(model, job)


def test_one_that_has_had_its_turn_cannot_join_another(model):
    first, second = held(model, "a"), held(model, "b")
    for job_id, name in (first, "b"), (second, "a"):
        with pytest.raises(RefusedError, match="has had its turn"):
            model.rename(job_id, name)
    assert [model.job(job_id).name for job_id in (first, second)] == ["a", "b"]
