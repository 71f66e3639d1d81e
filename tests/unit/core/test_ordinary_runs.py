"""A run that is posted as one event reads just as if the life cycle had posted each of its own."""

from itertools import pairwise

import pytest

from headrace.core.execution.prefetch import Prefetch
from headrace.core.nodes.agents import reading_ahead
from headrace.model.job.ordinary_run import OrdinaryRun
from headrace.model.orders import Exited, Output, Returned

from support.model import USERID
from support.streams import stream_until_prefetched


def run_in_bursts(model, options, failing=()):
    """Agents run all that they have before the manager hears of any. Returns the runs posted."""
    stream_until_prefetched(model, at_least=6, **options)
    ids = model.submit_many(20, urgency=1, **options)
    for scheme, job_id in (("afterok", ids[3]), ("afterstart", ids[4]), ("afternotok", ids[5])):
        model.submit(urgency=1, system={"dependencies": [{"scheme": scheme, "value": str(job_id)}]})
    agent, exits, runs = model.agents[0], 0, 0
    while model.core.jobs:
        model.settle()
        while agent.running:
            exits += 1
            model.tick(0.0007 * (exits % 5))
            agent.exit(next(iter(agent.running)), code=int(exits in failing))
            agent.reports[-1].max_rss, agent.reports[-1].cpu_time = 1000 + exits, exits / 7000
            agent.reports[-1].peak_mem = (0, 1000 + exits, 5000)[exits % 3]
        model.deliver(0)
        runs += sum(type(event) is OrdinaryRun for _, event in model.step().posted)
    return runs


def all_that_is_stored(model):
    logs = {job: (model.events(job), model.events(job, log="exec")) for job in model.committed}
    tables = {
        table: model.database.read(f"SELECT * FROM {table}").fetchall()
        for table in ("jobs", "placements", "counts")
    }
    usage = [
        [round(value, 7) if isinstance(value, float) else value for value in row]
        for row in model.database.read("SELECT * FROM usage")
    ]
    return logs, tables, usage, model.store.events.last_seq


@pytest.mark.parametrize(
    ("node", "options", "failing"),
    [
        ({}, {}, ()),
        ({}, {}, (3, 4, 9)),
        ({}, {"system": {"retry": {"count": 1}}}, (3, 9)),
        ({}, {"system": {"duration": 60}}, ()),
        ({}, {"system": {"dag": "sweep"}}, ()),
        ({"cores": 2}, {"cores_per_task": 2}, ()),
        ({"cores": 2}, {"ntasks": "2"}, ()),
        ({"gpus": 1}, {"gpus_per_task": 1}, ()),
        ({"gpus": 1}, {"gpus_per_task": 0.5}, ()),
        ({"fair-share": {}}, {}, ()),
        ({}, {"throttle": ("sweep", 1)}, ()),
        ({}, {"throttle": ("sweep", 1)}, (3, 4, 9)),
        ({}, {"throttle": ("sweep", 3)}, (5,)),
    ],
)
def test_it_stores_what_the_life_cycle_would(make_model, monkeypatch, node, options, failing):
    compact, stepwise = make_model(**node), make_model(**node)
    assert run_in_bursts(compact, options, failing) >= 8
    monkeypatch.setattr(Prefetch, "ended_behind", lambda *_: [])
    assert run_in_bursts(stepwise, options, failing) == 0
    assert all_that_is_stored(compact) == all_that_is_stored(stepwise)


def test_the_runs_of_several_cores_may_interleave(make_model):
    model = make_model(cores=3)
    assert run_in_bursts(model, {}, failing=(5,)) >= 8
    assert set(model.launches.values()) == {1}
    counted = {status: jobs for _, status, jobs in model.store.counts() if jobs}
    assert counted == dict(model.database.read("SELECT status, count(*) FROM jobs GROUP BY 1"))


@pytest.mark.parametrize("urgency", [0, 16])
def test_jobs_that_share_events_read_as_those_that_have_their_own(make_model, urgency):
    together, singly = make_model(), make_model()
    for model in (together, singly):
        model.start()
        model.tick(1)
    ids = together.submit_many(5, urgency)
    assert [singly.submit(urgency=urgency) for _ in ids] == ids
    for model in (together, singly):
        model.step()
        model.tick(1)
    together.face.controls.cancel_each([*ids[:3], ids[0], *together.running()], "", USERID)
    for job_id in (*ids[:3], *singly.running()):
        singly.cancel(job_id)
    assert together.drain() == singly.drain() == (ids[3:] if urgency else [])
    assert all_that_is_stored(together) == all_that_is_stored(singly)


def test_streams_take_runs_of_neighbours_from_a_long_queue(make_model):
    model = make_model(nodes=2, queue_depth=1)
    ids = model.submit_many(400)
    while len(model.core.prefetch.jobs) < 100:
        model.settle()
        for agent in model.agents.values():
            while agent.running:
                agent.exit(next(iter(agent.running)))
        model.settle()
    for agent in model.agents.values():
        places = [ids.index(launch.job) for launch in agent.prefetched]
        assert places == sorted(places)
        assert sum(later == earlier + 1 for earlier, later in pairwise(places)) > len(places) / 2


def test_only_an_exit_with_no_other_report_of_its_job_is_offered_ahead():
    reports = [
        Exited(1, 1, 0.0, 0, 0, 0.0, successor=2),
        Output(2, 1, 0.0, 0, 1, b"text"),
        Exited(2, 1, 0.0, 0, 0, 0.0, successor=3),
        Returned("token"),
        Exited(3, 1, 0.0, 0, 0, 0.0, successor=4),
        Exited(4, 1, 0.0, 0, 0, 0.0),
    ]
    reading = reading_ahead(reports)
    index, exits = next(reading)
    assert (index, list(exits)) == (0, [3, 4])
    del exits[3]
    assert [index for index, _ in reading] == [1, 2, 3, 5]
