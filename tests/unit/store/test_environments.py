"""Environments that differ in a few variables are stored as a base and the rest."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.model.jobspec.environments import Splitter
from headrace.store.checksums import DamageError

from support.damage import query, repaired, sql

LARGE = {f"V{number}": "x" * 10_000 for number in range(10)}

values = st.sampled_from([None, "", "a", "b" * 600, "c" * 2000])


@given(st.lists(st.dictionaries(st.sampled_from("ABCDE"), values), max_size=8))
def test_the_parts_make_the_environment_and_hold_nothing_else(environments):
    splitter = Splitter()
    for environment in environments:
        base, own = splitter.split(environment)
        assert sorted([*(base or {}).items(), *own.items()]) == sorted(environment.items())


@pytest.fixture
def model(make_model):
    return make_model(cores=20)


@pytest.fixture
def jobs(model):
    """Each has a secret of its own."""
    return [model.start(system={"environment": LARGE | {"X": f"secret{n}."}}) for n in range(20)]


def stored(model):
    return b"".join(body for (body,) in model.database.read("SELECT body FROM environments"))


def test_separate_submits_share_a_base(model, jobs):
    assert len(stored(model)) < 2.1 * 100_000
    model.restart()
    for number, job in enumerate(jobs):
        assert model.store.jobspecs.parts(job).environment == LARGE | {"X": f"secret{number}."}


def test_a_base_goes_with_its_last_job_and_keeps_nothing_of_the_others(model, jobs):
    model.drain()
    model.store.purge.remove_jobs(jobs[:-1])
    assert stored(model).count(b"secret") == 1
    assert model.store.jobspecs.parts(jobs[-1]).environment == LARGE | {"X": "secret19."}
    model.store.purge.remove_jobs(jobs[-1:])
    assert stored(model) == b""
    later = model.start(system={"environment": LARGE | {"X": "later"}})
    assert model.store.jobspecs.parts(later).environment == LARGE | {"X": "later"}


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE environments SET body = replace(body, 'V3', 'V4') WHERE id = 2",
        "DELETE FROM environments WHERE id = 2",
        "UPDATE environments SET base = 1 WHERE base",
        "UPDATE environments SET base = id WHERE base",
        "UPDATE environments SET base = NULL",
    ],
)
def test_damage_to_a_base_or_to_the_link_is_not_believed(model, jobs, damage):
    model.database.write(damage)
    with pytest.raises(DamageError):
        model.store.jobspecs.parts(jobs[-1])


def test_a_repair_keeps_the_bases_that_are_in_use(model, jobs):
    model.drain()
    model.close()
    path = model.database.path
    sql(path, "UPDATE environments SET body = '{}' WHERE id = 3")
    assert repaired(path).first
    assert query(path, "SELECT count(*), count(base) FROM environments") == [(20, 18)]
    assert not repaired(path).first
