"""Equivalent requests, each with its own size, constraint and time limit."""

import pytest

from headrace.client.jobspec.building import build_template
from headrace.core.queue.reasons import Reasons
from headrace.errors import FormatError, RefusedError

HOUR = 3600
MODELS = {"properties": {"a100": "0", "v100": "1"}}
OLD = {"gpus_per_task": 2, "requires": "v100", "time_limit": "3h"}


def system_of(**options):
    return build_template(options)["attributes"]["system"]


def either(**more):
    """One new GPU for an hour, or two old ones for three."""
    system = system_of(
        gpus_per_task=1, requires="a100", time_limit="1h", alternatives=[OLD], **more
    )
    return {"gpus_per_task": 1, "system": system}


def on(model_name, hours, gpus=2):
    return {
        "gpus_per_task": gpus,
        "system": system_of(requires=model_name, time_limit=hours * HOUR),
    }


def granted(model, job):
    attempt = model.job(job).attempt
    ((rank, _, _, gpus, *_),) = attempt.first.nodes
    return (
        attempt.shape,
        rank,
        len(gpus),
        (attempt.limit.expiration - attempt.first.starttime) / HOUR,
    )


@pytest.fixture
def model(make_model):
    return make_model(nodes=2, cores=4, gpus=2, policy="easy", resources=MODELS)


def test_each_runs_on_its_own_nodes_with_its_own_limit(model):
    jobs = [model.start(**either()) for _ in range(3)]
    assert [granted(model, job) for job in jobs] == [(0, 0, 1, 1), (0, 0, 1, 1), (1, 1, 2, 3)]
    launch = model.agents[1].running[jobs[2]]
    assert (launch.alternative, launch.duration) == (1, 3 * HOUR)


def test_it_reserves_the_one_that_can_start_first_and_why_names_both(model):
    model.start(**on("a100", 5))
    old = model.start(**on("v100", 2, gpus=1))
    job = model.start(**either())
    assert Reasons(model.core, model.now).of(model.core.jobs[job])[:3] == (
        "gpus",
        "waits for 1 core and 1 GPU with a100, or for 1 core and 2 GPUs with v100",
        model.now + 2 * HOUR,
    )
    assert model.start(**on("v100", 3, gpus=1)) not in model.running()
    model.finish(old)
    assert granted(model, job) == (1, 1, 2, 3)


@pytest.mark.parametrize(("hours", "backfills"), [(2, False), (4, True)])
def test_backfill_goes_by_the_limit_of_the_request_that_would_run(model, hours, backfills):
    model.start(**on("a100", hours))
    model.start(nodes=2, system={"duration": HOUR})
    assert (model.start(**either()) in model.running()) == backfills


def test_an_update_changes_the_limit_with_which_it_runs_and_outlives_a_restart(model):
    model.start(**on("a100", 9))
    job = model.start(**either(retries=1))
    model.set_duration(job, 4 * HOUR)
    model.settle()
    model.restart()
    model.connect_all()
    model.settle()
    assert granted(model, job) == (1, 1, 2, 4) and model.job(job).duration == 4 * HOUR
    model.finish(job, code=1)
    assert model.job(job).attempt.number == 2 and granted(model, job) == (1, 1, 2, 4)


def test_a_retry_chooses_anew(model):
    holder, job = model.start(**on("a100", 9)), model.start(**either(retries=1))
    model.finish(holder)
    model.finish(job, code=1)
    assert granted(model, job) == (0, 0, 1, 1)


def test_a_queue_must_take_every_request_and_the_nodes_one(make_model):
    queues = {"q": {"policy": {"limits": {"duration": "2h"}}}}
    with pytest.raises(RefusedError, match="alternative 1: the queue q allows 2h at most, not 3h"):
        make_model(gpus=2, queues=queues).submit(**either(queue="q"))


def test_a_job_that_can_never_fit_is_told_why_of_each_request(make_model):
    with pytest.raises(
        RefusedError, match="a100, which no node has; as alternative 1, it requires v100"
    ):
        make_model(gpus=2).submit(**either())


def test_finish_by_counts_the_longest_limit(model):
    with pytest.raises(RefusedError, match="--finish-by is too soon by 1h"):
        model.submit(**either(finish_by=model.now + 2 * HOUR))


@pytest.mark.parametrize(
    ("first", "other", "as_if"),
    [
        ({"cores_per_task": 4, "gpu_mem": "9G"}, {"gpus_per_task": 2}, {"cores_per_task": 4}),
        ({"ntasks": 8, "mem": "1G"}, {"shape": "node/slot/core"}, {"mem": "1G"}),
        ({"shape": "node/slot/core"}, {"ntasks": 2}, {}),
        ({"nodes": 2, "tasks_per_node": 3}, {"ntasks": 5}, {"nodes": 2}),
    ],
)
def test_a_request_takes_from_the_job_what_it_does_not_replace(first, other, as_if):
    (entry,) = system_of(**first, alternatives=[other])["alternatives"]
    alone = build_template(other | as_if)
    assert entry == {"resources": alone["resources"], "count": alone["tasks"][0]["count"]}


@pytest.mark.parametrize(
    ("alternatives", "message"),
    [
        ("-n2", "a list of mappings"),
        ([{}], "alternative 1: it is empty"),
        ([{"ntasks": 2}, {"queue": "q"}], "alternative 2: 'queue' is the same for all"),
        ([{"time_limit": "soon"}], "alternative 1: .*soon"),
    ],
)
def test_bad_options_are_refused(alternatives, message):
    with pytest.raises(FormatError, match=message):
        system_of(alternatives=alternatives)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([{"duration": -1}], r"alternatives\[0\].duration: must be a number"),
        ([{"count": {"total": 2}}], "give those too"),
        ([{"resources": [{"type": "core", "count": 1}]}], "alternative 1: .* within a slot"),
        ([{"constraints": {"near": []}}], "alternative 1: attributes.system.constraints"),
        ([{}] * 17, "16 entries at most"),
    ],
)
def test_a_bad_jobspec_is_refused(model, entries, message):
    with pytest.raises((FormatError, RefusedError), match=message):
        model.submit(system={"alternatives": entries})
