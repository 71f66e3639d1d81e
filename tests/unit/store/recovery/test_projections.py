"""A check finds nothing in a sound database, and rebuilds whatever follows from the events."""

import shutil
from pathlib import Path
from random import Random

import pytest

from headrace.formats.jobid import JobID
from headrace.store.recovery.repair import rehearse

from support.damage import SEEDS, History, files_in, query, repaired, sql, symbol
from support.sequential import Spec
from support.workflow_run import WorkflowRun

DERIVED = {
    "jobs": "*",
    "placements JOIN places ON place = id": "rank, host, position, job",
    "counts WHERE jobs": "*",
    "usage": "day, userid, name, queue, dag, jobs, round(core_seconds, 3)",
    "waitable WHERE t_inactive ISNULL": "*",
    "reruns": "*",
    "outcomes LEFT JOIN symbols ON symbol = id": "min(symbol, 0), scope, name, outcome, job, count",
    "dags, json_each(CAST(counts AS TEXT)) WHERE value": "name, key, value",
}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    made = History(tmp_path_factory.mktemp("history") / "original")
    yield made
    made.model.close()


def derived(path):
    return {t: sorted(query(path, f"SELECT {c} FROM {t}"), key=repr) for t, c in DERIVED.items()}


def test_a_sound_database_is_left_as_it_is(history, tmp_path):
    path = history.closed(tmp_path / "state")
    before = files_in(path.parent)
    findings = repaired(path)
    assert (findings.first, findings.jobs) == ([], len(history.ids))
    assert files_in(path.parent) == before


@pytest.mark.parametrize("seed", range(SEEDS))
def test_nothing_is_found_at_any_moment_of_a_random_workflow(make_model, tmp_path, seed):
    random, model = Random(seed), make_model(nodes=2)
    run = WorkflowRun(model, random, meddling=True)
    for number in range(24):
        uses = [symbol(random.choice("ab"), random.choice(["out", "out", "in", "inout"]))]
        spec = Spec(
            dependencies=tuple(uses),
            script=random.choice([(0,), (0,), (1,), (1, 0)]),
            retries=random.randrange(2),
            emits=random.random() < 0.2,
            dag=random.choice([None, "x"]),
        )
        run.play(("clear", "a") if number % 9 == 8 else spec)
        if number % 4 == 3:
            copy = shutil.copytree(Path(model.database.path).parent, tmp_path / str(number))
            assert repaired(copy / "state.db").first == []


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        ("DELETE FROM jobs", "its row in the listing was missing"),
        ("UPDATE jobs SET status = 'COMPLETED' WHERE status = 'SCHED'", "differed from its events"),
        ("UPDATE jobs SET status = 'SCHED' WHERE status = 'COMPLETED'", "differed from its events"),
        ("UPDATE jobs SET row = x'00ff'", "differed from its events"),
        ("DELETE FROM counts", "the counts of jobs"),
        ("UPDATE counts SET jobs = jobs + 1", "the counts of jobs"),
        ("DELETE FROM placements", "the nodes on which it ran"),
        ("UPDATE places SET host = 'other'", "the nodes on which it ran"),
        ("INSERT INTO placements VALUES (1, 0, 77)", "the nodes on which it ran"),
        ("DELETE FROM usage", "the totals of usage"),
        ("UPDATE usage SET core_seconds = core_seconds + 5", "the totals of usage"),
        ("DELETE FROM waitable WHERE t_inactive ISNULL", "waited for"),
        ("INSERT INTO waitable VALUES (77, NULL)", "the waitable jobs"),
        ("DELETE FROM reruns", "that it has been rerun"),
        ("UPDATE dags SET counts = x'7b7d'", "the counts of the DAG wave"),
        ("UPDATE dags SET counts = x'00'", "the counts of the DAG"),
        ("DELETE FROM dags", "the DAG wave0"),
        ("DELETE FROM outcomes", "how the producers"),
        ("DELETE FROM symbols", "the latest generation of the symbol"),
    ],
)
def test_a_projection_is_rebuilt_in_place(history, tmp_path, harm, said):
    path = history.closed(tmp_path / "state")
    sound = derived(path)
    sql(path, harm)
    before = files_in(path.parent)
    rehearsal = rehearse(str(path))
    rehearsal.close()
    assert files_in(path.parent) == before
    findings = repaired(path)
    assert findings.first == rehearsal.first
    assert set(findings.counts) == {"rebuilt"} and findings.kept_in is None
    assert any(said in finding.text for finding in findings.first)
    assert derived(path) == sound
    assert repaired(path).first == []


def test_a_finding_names_its_job_and_only_the_first_are_kept(history, tmp_path):
    path = history.closed(tmp_path / "state")
    sql(path, f"DELETE FROM jobs WHERE id = {history.maker}")
    assert list(map(str, repaired(path).first)) == [
        f"rebuilt: {JobID(history.maker)}: its row in the listing was missing"
    ]
    sql(path, "DELETE FROM jobs")
    findings = repaired(path)
    assert (len(findings.first), findings.counts["rebuilt"]) == (20, len(history.ids))


@pytest.mark.parametrize(
    "harm",
    ["", "DELETE FROM jobs", "DELETE FROM counts", "DELETE FROM usage WHERE name = 'short'"],
)
def test_totals_keep_what_was_purged(history, tmp_path, harm):
    path = history.closed(tmp_path / "state")
    model = history.resume(path)
    assert model.store.purge.remove_jobs(history.ids[:30]) == 30
    model.database.commit()
    model.close()
    sound = derived(path)
    sql(path, harm)
    assert bool(repaired(path).first) == bool(harm)
    assert derived(path) == sound
    assert ("", "PURGED", 30) in sound["counts WHERE jobs"]
