"""Dependencies across a batch job's boundary, between two cores with the test as their relay."""

from random import Random

import pytest

from headrace.errors import FormatError, RefusedError
from headrace.formats.dependency_uri import parse_dependency
from headrace.model.job.fates import fate_of
from headrace.server.stored_history import StoredHistory
from headrace.store import lineage

from support.model import USERID
from support.soak import scaled

NEEDS, MAKES = "string:s?scope=parent", "string:s?type=out&scope=parent"


def system(*uris, **more):
    return {"dependencies": list(map(parse_dependency, uris)), **more}


def fate(model, job_id):
    job = model.job(job_id)
    return job.result and fate_of(job.result, job.cause)


class Nest:
    def __init__(self, make_model):
        self.outer, self.inner, self.batch = make_model(cores=16), make_model(cores=4), None

    def submit_batch(self, *uris):
        self.batch = self.outer.start(system=system(*uris, shell={"options": {"instance": {}}}))

    def relay(self):
        for model in (self.inner, self.outer):
            model.settle()
        parent, face = self.inner.face.workflows.parent, self.outer.face.workflows
        asker = self.outer.face.jobs[self.batch]
        face.deliver(asker, parent.promised(), parent.delivered())
        self.outer.settle()
        for description, (_, _, dependency, cwd) in parent.questions().items():
            if answer := face.question(asker, dependency, cwd, True).answer():
                parent.answer(description, answer)


@pytest.fixture
def nest(make_model):
    return Nest(make_model)


@pytest.mark.parametrize("seed", range(scaled(20, 500)))
def test_fates_follow_from_the_order_of_submits_whatever_the_timing(nest, seed):
    random, outer, inner = Random(seed), nest.outer, nest.inner
    codes = {outer: {}, inner: {}}

    def something_happens():
        model = random.choice([outer, inner])
        model.tick(1)
        model.settle()
        if nest.batch and random.random() < 0.5:
            nest.relay()
        if random.random() < 0.2:  # with any answers that the relay has just brought
            model.restart()
            model.connect_all()
        elif running := [job for job in model.running() if job in codes[model]]:
            model.finish(job := random.choice(running), codes[model][job])

    def submit(model, uri):
        model.tick(1)
        job = model.start(system=system(uri))
        codes[model][job] = random.choice([0, 0, 1]) if "type=out" in uri else 0
        for _ in range(random.randrange(4)):
            something_happens()
        return job

    def outer_jobs():
        """Yields each producer, with the generation so far."""
        for _ in range(random.randint(1, 3)):
            if random.random() < 0.4:
                submit(outer, "string:s?when=any")
                generation.clear()
            generation.append(submit(outer, "string:s?type=out"))
            yield list(generation)

    generation = []
    earlier = list(outer_jobs())[-1] if seed % 3 else []
    nest.submit_batch("string:t?type=out")
    consumer, later = submit(outer, "string:t"), outer_jobs()
    by_symbol, by_first = submit(inner, NEEDS), submit(inner, f"{NEEDS}&match=any&when=notok")
    judges = earlier or next(later)
    list(later)
    again, by_id = submit(inner, NEEDS), submit(inner, f"afterok:../{judges[0]}")
    producer = submit(inner, "string:t?type=out&scope=parent")
    while inner.core.jobs:
        something_happens()
    nest.relay()
    outer.drain()

    good = not any(codes[outer][job] for job in judges)
    assert fate(inner, by_symbol) == fate(inner, again) == ("completed" if good else "knock_on")
    assert fate(inner, by_first) == ("skipped" if good else "completed")
    assert fate(inner, by_id) == ("knock_on" if codes[outer][judges[0]] else "completed")
    assert fate(outer, consumer) == ("knock_on" if codes[inner][producer] else "completed")


def test_a_symbol_is_delivered_once_all_its_producers_have_succeeded_or_been_rerun(nest):
    nest.submit_batch("string:s?type=out")
    consumer = nest.outer.start(system=system("string:s"))
    good, bad = nest.inner.submit_many(2, system=system(MAKES))
    nest.relay()
    with pytest.raises(RefusedError, match="earlier submit already makes s"):
        nest.inner.submit(system=system(MAKES))
    nest.inner.finish(good)
    nest.inner.finish(bad, 1)
    nest.relay()
    assert consumer not in nest.outer.running()
    nest.inner.rerun(bad)
    nest.inner.drain()
    nest.relay()
    assert nest.outer.running() == [nest.batch, consumer]


def test_an_undeclared_promise_that_is_broken_fails_later_consumers_until_a_rerun(nest):
    nest.submit_batch()
    nest.inner.finish(nest.inner.start(system=system(MAKES)), 1)
    nest.relay()
    nest.outer.finish(nest.batch)
    consumer = nest.outer.start(system=system("string:s"))
    assert "holds a job that failed to make s" in nest.outer.job(consumer).fatal.note
    rerun = nest.outer.rerun(nest.batch)[consumer]
    nest.outer.drain()
    assert fate(nest.outer, rerun) == "completed"


def test_a_completed_batch_job_that_broke_a_promise_says_so_and_is_among_the_failed(nest):
    outer = nest.outer
    outer.finish(outer.start(system=system("string:s?type=out")))
    nest.submit_batch("string:s?type=out")
    nest.inner.finish(nest.inner.start(system=system(MAKES)), 1)
    nest.relay()
    outer.finish(nest.batch)
    consumer = outer.start(system=system("string:s"))
    facts = outer.face.explain(outer.job(nest.batch), StoredHistory(outer), outer.now, True, True)
    assert "completed, but a job within it failed to make s" in facts["why"]
    failed = lineage.failed_jobs(outer.database.connection, USERID, None, False)
    assert sorted(failed) == [nest.batch, consumer]


def test_a_wait_that_could_never_end_fails(nest):
    nest.submit_batch("string:s?type=out")
    after = nest.outer.start(system=system(f"afterok:{nest.batch}"))
    further = nest.outer.start(system=system(f"afterany:{after}"))
    reader = nest.outer.start(system=system("string:s"))
    notes = {
        f"afterok:../{nest.batch}": "waits in turn",
        f"afterok:../{further}": "waits in turn",
        "afterok:../12345": "no such job",
        NEEDS: "makes it itself",
    }
    jobs = {nest.inner.submit(system=system(uri)): note for uri, note in notes.items()}
    patient = nest.inner.submit(system=system(f"afterok:../{reader}"))  # an emit would free it
    nest.relay()
    nest.inner.settle()
    assert all(note in nest.inner.job(job).fatal.note for job, note in jobs.items())
    assert nest.inner.job(patient).state == "DEPEND"


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("afterok:../../1", "nearest enclosing"),
        ("afterok:../", "needs a job id"),
        ("event:../1?name=grow", "wait for a message"),
        ("string:s?type=inout&scope=parent", "give --updates to the batch job"),
    ],
)
def test_what_is_not_honoured_is_refused(make_model, uri, cause):
    with pytest.raises(FormatError, match=cause):
        make_model().submit(system=system(uri))


def test_an_instance_with_none_around_it_refuses(simulated):
    hr = simulated.start("--test-cores=1")
    for flag in ("--dependency=afterok:../1", "--makes=s?scope=parent"):
        assert "only inside a batch" in hr.refusal("submit", flag, "true")
