"""`submit --dry-run` against what Flux printed for the same flags."""

import json

import pytest

from headrace.cli.main import main

from support.reference import DATA, needs_data

pytestmark = needs_data

# Impossible values that Flux lets through, each with the word that our refusal must have.
REFUSED_ON_PURPOSE = {"-n0": "--ntasks", "-c0": "--cores-per-task", "--urgency=32": "urgency"}

# Flux refuses these. Each is like a recorded row but for the duration or the outermost count.
ACCEPTED_ON_PURPOSE = {
    "-t inf": ("-n1", {"duration": 0}, {}),
    "-t 1:30:00": ("-n1", {"duration": 5400}, {}),
    "-N 1-3": ("-N1", {}, {"count": "1-3"}),
    "-N 2+": ("-N1", {}, {"count": "2+"}),
    "-n 2-8": ("-n1", {}, {"count": "2-8"}),
}


def recorded():
    path = DATA / "flux/dry-run.jsonl"
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {" ".join(row.pop("argv")): row for row in rows}


ROWS = recorded()
SAME = [f for f in ROWS if f not in {*REFUSED_ON_PURPOSE, *ACCEPTED_ON_PURPOSE}]


def accepted(flags, capsys):
    """The jobspec in the form of a recorded row, less what depends on who submits it."""
    assert main(["submit", "--dry-run", *flags.split(), "app"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document.pop("version") == 1
    attributes = document.pop("attributes")
    system = attributes["system"]
    del system["cwd"], system["environment"], system["shell"]["options"]["rlimit"]
    return document | attributes


def refused(flags, capsys):
    assert main(["submit", "--dry-run", *flags.split(), "app"]) in (1, 2)
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert "internal error" not in err
    return err


@pytest.mark.parametrize("flags", [flags for flags in SAME if "error" not in ROWS[flags]])
def test_the_jobspec_is_that_of_flux(flags, capsys):
    assert accepted(flags, capsys) == ROWS[flags]


@pytest.mark.parametrize("flags", [flags for flags in SAME if "error" in ROWS[flags]])
def test_what_flux_refuses_is_refused(flags, capsys):
    assert refused(flags, capsys).startswith("headrace: ")


@pytest.mark.parametrize(("flags", "word"), REFUSED_ON_PURPOSE.items())
def test_an_impossible_value_is_refused_though_flux_takes_it(flags, word, capsys):
    assert "error" not in ROWS[flags]
    assert word in refused(flags, capsys)


@pytest.mark.parametrize("flags", ACCEPTED_ON_PURPOSE)
def test_ranges_and_more_time_limits_are_accepted_though_flux_refuses_them(flags, capsys):
    assert "error" in ROWS[flags]
    like, system, outermost = ACCEPTED_ON_PURPOSE[flags]
    row = ROWS[like]
    changes = {"system": row["system"] | system, "resources": [row["resources"][0] | outermost]}
    assert accepted(flags, capsys) == row | changes
