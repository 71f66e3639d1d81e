"""Eventlogs and resource sets recorded from Flux, against the listings that it gave for them."""

import json
from contextlib import closing

import pytest

from headrace import replay
from headrace.cli.main import main
from headrace.formats import idset
from headrace.model.job.info import info_from_row
from headrace.model.resources.rset import ResourceSet, describe
from headrace.store.listing import rows_by_id

from support.model import Model
from support.reference import DATA, needs_data

pytestmark = needs_data

TIMES = ("t_submit", "t_depend", "t_priority", "t_sched", "t_run", "t_cleanup", "t_inactive")


SCENARIOS = {
    path.stem: json.loads(path.read_text()) for path in sorted(DATA.glob("flux/scenarios/*.json"))
}
# The jobs that a scenario only needs have an eventlog and no listing.
OTHER_JOBS = [
    pytest.param(job, id=f"{name}-{key}")
    for name, scenario in SCENARIOS.items()
    for key, job in scenario.get("other_jobs", {}).items()
]


def recorded(key):
    return [pytest.param(job, id=name) for name, job in SCENARIOS.items() if job.get(key)]


def outcome(fields):
    # Flux writes a time that was never reached as 0, or leaves it out.
    times = {name: fields.get(name) or None for name in TIMES}
    return {name: fields[name] for name in ("state", "result", "returncode")} | times


@pytest.mark.parametrize("job", recorded("eventlog"))
def test_replay_gives_the_recorded_listing(job):
    replayed, listing = replay(job["eventlog"]), job["listing"]
    names = ("state", "result", "returncode", *TIMES)
    assert outcome({name: getattr(replayed, name) for name in names}) == outcome(listing)
    assert (replayed.urgency, replayed.userid) == (listing["urgency"], listing["userid"])
    assert (replayed.exception.type if replayed.exception else None) == (
        listing["exception"].get("type") or None
    )


@pytest.mark.parametrize("job", recorded("eventlog"))
def test_the_replay_command_gives_the_same(job, tmp_path, capsys):
    path = tmp_path / "eventlog"
    path.write_text("".join(json.dumps(event) + "\n" for event in job["eventlog"]))
    assert main(["replay", "--json", str(path)]) == 0
    assert outcome(json.loads(capsys.readouterr().out)) == outcome(job["listing"])


@pytest.mark.parametrize("job", OTHER_JOBS)
def test_a_job_without_a_listing_replays_to_its_end(job):
    replayed, events = replay(job["eventlog"]), job["eventlog"]
    last = {event["name"]: event for event in events}
    assert (replayed.state, replayed.t_inactive) == ("INACTIVE", last["clean"]["timestamp"])
    status = last["finish"]["context"]["status"] if "finish" in last else None
    assert replayed.waitstatus == status
    assert (replayed.result == "COMPLETED") == (status == 0 and "exception" not in last)


@pytest.mark.parametrize("job", recorded("R"))
def test_a_recorded_resource_set_has_what_flux_lists(job):
    names, listing = describe(ResourceSet.from_dict(job["R"]).nodes), job["listing"]
    assert idset.parse(names.ranks) == idset.parse(listing["ranks"])
    assert (names.nodelist, names.ncores) == (listing["nodelist"], listing["ncores"])


@pytest.mark.parametrize(("name", "size"), [("success", {}), ("multi-node", {"nodes": 4})])
def test_a_listing_spells_the_resources_as_flux_does(name, size, tmp_path):
    with closing(Model(tmp_path, nodes=4, cores=2)) as model:
        job = model.start(**size)
        row = info_from_row(json.loads(rows_by_id(model.database.connection, [job])[job]))
    listing = SCENARIOS[name]["listing"]
    assert (row.ranks, row.nodelist) == (listing["ranks"], listing["nodelist"])
