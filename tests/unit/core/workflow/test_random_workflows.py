"""Which jobs of a workflow run, how they end and in what order does not depend on timing."""

from collections import Counter, defaultdict
from contextlib import closing, contextmanager
from operator import add
from random import Random
from tempfile import TemporaryDirectory
from unittest import mock

import hypothesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from headrace.core.workflow import barriers
from headrace.model.job.fates import SKIPPED

from support.model import Model
from support.sequential import AFTER, EVENTS, MESSAGE, TIMED_OUT, Spec
from support.workflow_run import WorkflowRun

OUTCOMES = [{}, {}, {"when": "any"}, {"when": "any"}, {"when": "notok"}, {"exit": "0,2"}]
SYMBOLS = [{"value": "a"}, {"value": "a"}, {"value": "b"}, {"value": "a", "scope": "global"}]
ON_JOBS = [
    *({"scheme": scheme} for scheme in (*AFTER, "afterstart")),
    *({"scheme": "fluid", **keys} for keys in (*OUTCOMES, {"state": "running"})),
    *({"scheme": "event", "name": name} for name in EVENTS),
]


def among(*choices):
    return st.sampled_from(choices)


def merged(*parts):
    return st.tuples(*(among(*part) for part in parts)).map(
        lambda chosen: {key: value for part in chosen for key, value in part.items()}
    )


dependencies = st.one_of(
    merged([{"scheme": "string", "type": "out"}], SYMBOLS),
    merged(
        [{"scheme": "string", "type": kind} for kind in ("in", "inout")],
        SYMBOLS,
        OUTCOMES,
        [{}, {}, {"match": "any"}],
    ),
    merged(ON_JOBS, [{"value": jobs_back} for jobs_back in range(5)]),
    merged([{"scheme": "dag", "value": name} for name in "xy"], OUTCOMES[:-1]),
    among({"scheme": "singleton", "value": ""}, {"scheme": "message", "value": MESSAGE}),
)
specs = st.builds(
    Spec,
    dependencies=st.lists(dependencies, max_size=3).map(tuple),
    script=among((0,), (0,), (0,), (1,), (2,), (1, 0), (2, 1, 0), (TIMED_OUT, 0)),
    retries=among(0, 0, 1, 2),
    retry_on=among(None, 2),
    delay=among(0, 3),
    emits=among(False, False, True),
    dag=among(None, None, "x", "x", "y"),
    name=among(None, "n", "n", "m"),
    throttle=among(None, None, 1, 2),
    copies=among(1, 1, 1, 2, 3),
    child=among(None, None, Spec(), Spec(script=(1,)), Spec(child=Spec(script=(1,)))),
)
requests = among(
    ("close", "x"),
    ("close", "y"),
    ("clear", "a"),
    ("clear", "b"),
    ("send", MESSAGE),
    ("unsend", MESSAGE),
)
operations = st.integers(0, 7).flatmap(lambda number: specs if number < 7 else requests)
# Without these, most dependencies on a DAG would be refused.
openings = among([Spec(dag="x"), Spec(dag="y")], [Spec(dag="x")], [])
# Between two phases everything ends, and then what has failed is rerun.
phases = st.tuples(
    st.builds(add, openings, st.lists(operations, min_size=4, max_size=10)),
    st.lists(operations, max_size=4),
)
machines = among((1, 1), (1, 2), (1, 8), (2, 1), (3, 2))
seeds = st.integers(0, 2**32)


@contextmanager
def running(machine, seed, **options):
    # In half of the runs every list of ids is a barrier, which must not change the outcome.
    thresholds = {"_SHORT_LIST": 0, "_MOST_REPEATED_IDS": -1} if seed % 2 else {}
    with (
        mock.patch.dict(vars(barriers), thresholds),
        TemporaryDirectory() as directory,
        closing(Model(directory, *machine)) as model,
    ):
        yield WorkflowRun(model, Random(seed), **options)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(phases, machines, seeds)
def test_a_workflow_comes_to_what_it_would_one_job_at_a_time(phases, machine, seed):
    with running(machine, seed) as run:
        for phase in (*phases, []):
            run.rerun_failed()
            fresh = [node for node in run.expected.nodes if node.codes is None]
            known = len(run.expected.nodes)
            for operation in phase:
                run.play(operation)
            run.finish()
            check_books(run)
            # With several unmet dependencies, the first to be judged says if a job was skipped.
            if not run.expected.run(lambda node: run.fate(node) == SKIPPED):
                hypothesis.event("jobs wait for each other")
                return
            journal = reversed(list(enumerate(run.model.journal)))  # so that the first counts
            when = {(job_id, event.name): at for at, (job_id, event) in journal}
            for node in fresh + run.expected.nodes[known:]:
                check_result(run, node)
                check_order(run, node, when)


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(phases, machines, seeds)
def test_every_job_ends_whenever_others_are_canceled_rerun_or_lost(phases, machine, seed):
    with running(machine, seed, meddling=True) as run:
        for phase in phases:
            for operation in phase:
                run.play(operation)
            run.finish()
            check_books(run)


def check_result(run, node):
    job_id = run.id_of(node)
    job, events = run.model.job(job_id), run.model.events(job_id)
    codes = [e.context["status"] >> 8 for e in events if e.name in ("requeue", "finish")]
    assert codes == node.codes, node.spec
    assert job.result == {0: "COMPLETED", TIMED_OUT: "TIMEOUT"}.get(node.code, "FAILED")
    assert node.codes or job.fatal.type == "dependency"


def check_order(run, node, when):
    def is_behind(other, need):
        emitted = need.symbol and need.symbol == other.spec.emitted and other.codes
        event = "start" if need.when == "start" else "emit" if emitted else "clean"
        event = need.when if need.when in EVENTS else event
        return when[run.id_of(other), event] < when[run.id_of(node), "depend"]

    for need in node.needs if node.codes else ():
        assert all(is_behind(other, need) for other in need.delays), node.spec
        if need.first and need.judges:
            assert any(is_behind(other, need) for other in filter(need.accepts, need.judges))
        else:
            assert all(is_behind(other, need) for other in need.judges), node.spec


def check_books(run):
    run.check_dag_counts()
    check_dependency_events(run.model)
    check_concurrency_limits(run.model)
    workflows = run.model.core.workflows
    parts = [workflows.by_id, workflows.symbols, workflows.dags, workflows.plugins]
    parts += [workflows.by_event, workflows.messages]
    for part in (workflows, workflows.singletons, workflows.throttles, *parts):
        assert not [name for name, table in vars(part).items() if type(table) is dict and table]


def check_dependency_events(model):
    added, removed = defaultdict(list), defaultdict(list)
    for job_id, event in model.journal:
        if event.name == "dependency-add":
            assert event.context["description"] not in added[job_id]
            added[job_id].append(event.context["description"])
        elif event.name == "dependency-remove":
            assert event.context["description"] in set(added[job_id]) - set(removed[job_id])
            removed[job_id].append(event.context["description"])
        elif event.name == "depend":
            assert sorted(added[job_id]) == sorted(removed[job_id])


def check_concurrency_limits(model):
    through, gates = Counter(), defaultdict(list)
    for job_id, event in model.journal:
        if event.name == "depend":
            job = model.job(job_id)
            gates[job_id] += [tuple(job.binding("throttle"))] if job.binding("throttle") else []
            gates[job_id] += [(job.name, 1)] if job.template.plan.singleton else []
            through.update(gates[job_id])
            assert all(count <= limit for (_, limit), count in through.items())
        elif event.name == "clean":
            through.subtract(gates[job_id])
