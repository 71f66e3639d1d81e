import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.errors import FormatError
from headrace.formats.tree import MAX_DEPTH
from headrace.model.jobspec.check import check_jobspec
from headrace.model.jobspec.parts import join_jobspec, split_jobspec

from support.model import jobspec
from support.strategies import assert_read_or_refused, damaged, json_values

SYSTEM = {
    "cwd": "/data",
    "queue": "debug",
    "environment": {"A": "1", "UNSET": None},
    "job": {"name": "sim"},
    "shell": {"options": {}},
    "dependencies": [{"scheme": "afterok", "value": "f1"}],
}


def refusal(document):
    with pytest.raises(FormatError) as caught:
        check_jobspec(document)
    return str(caught.value)


@pytest.mark.parametrize("version", [1, 2, 999])
def test_the_three_versions_are_accepted_without_a_warning(version):
    assert check_jobspec(jobspec(system=SYSTEM, nodes="2-4") | {"version": version}) == []


@pytest.mark.parametrize("version", [0, 3, "1", 1.0, True])
def test_any_other_version_is_refused(version):
    assert refusal(jobspec() | {"version": version}).startswith("version: must be 1, 2 or 999")


def test_an_unknown_system_attribute_gets_a_warning():
    (warning,) = check_jobspec(jobspec(system={"colour": "red"}))
    assert warning.startswith("attributes.system.colour is not known")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([], "command: must not be empty"),
        ([""], "command[0]: the program's name is empty"),
        ([7], "command[0]: must be a string"),
        (["app", None], "command[1]: must be a string"),
        (["app", "a\0b"], "command[1]: holds a NUL"),
        (["app", "\ud800"], "command[1]: holds half of a surrogate pair"),
    ],
)
def test_a_command_that_cannot_be_run_is_refused(command, message):
    assert refusal(jobspec(command)).startswith(f"tasks[0].{message}")


@pytest.mark.parametrize(
    ("system", "message"),
    [
        *(({"duration": value}, "duration: must be a number") for value in (-1, "1h", True, 1e13)),
        ({"duration": float("inf")}, "duration: must be a finite number"),
        ({"extra": [{"x": float("nan")}]}, "extra[0].x: must be a finite number"),
        ({"extra": {1: 2}}, "extra: the key 1 must be a string"),
        ({"extra": b"x"}, "extra: a bytes cannot be written as JSON"),
        ({"cwd": "relative"}, "cwd: must be an absolute path"),
        ({"environment": {"A=B": "1"}}, "environment: 'A=B' is not a variable's name"),
        ({"environment": {"A": 1}}, "environment.A: must be a string"),
        ({"job": {"name": 1}}, "job.name: must be a string"),
        ({"shell": {"options": []}}, "shell.options: must be a mapping"),
    ],
)
def test_a_bad_system_attribute_is_named(system, message):
    assert refusal(jobspec(system=system)).startswith(f"attributes.system.{message}")


def test_among_several_slots_labels_must_be_unique_and_the_tasks_must_exist():
    document = jobspec()
    (slot,) = document["resources"]
    assert refusal(document | {"resources": [slot, slot]}).startswith("resources[1].label:")
    others = [slot | {"label": label} for label in "ab"]
    assert refusal(document | {"resources": others}).startswith("tasks[0].slot:")


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    assert f"more than {MAX_DEPTH} levels" in refusal(jobspec(system={"extra": loop}))


words = st.text(st.characters(codec="utf-8", exclude_characters="\0="), min_size=1)


@given(st.lists(words, min_size=1), st.none() | st.dictionaries(words, words), json_values)
def test_a_jobspec_round_trips_through_its_stored_parts(command, environment, extra):
    system = {"extra": extra} | ({} if environment is None else {"environment": environment})
    document = jobspec(command, system)
    check_jobspec(document)
    parts = split_jobspec(document)
    stored = parts._make(json.loads(json.dumps(parts)))
    assert join_jobspec(stored) == document == jobspec(command, system)


def test_a_damaged_jobspec_is_accepted_or_refused():
    for document in damaged(jobspec(system=SYSTEM, nodes=2, gpus_per_task=1)):
        assert_read_or_refused(check_jobspec, document)


@given(json_values)
def test_any_value_is_accepted_or_refused(value):
    assert_read_or_refused(check_jobspec, value)
