import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from headrace import Jobspec
from headrace.errors import FormatError
from headrace.model.jobspec.reading import parse_jobspec_text

from support.model import jobspec
from support.strategies import assert_read_or_refused, json_values, near

LOOKALIKES = ["10:00:00", "no", "010", "1e3", "1.10", "0x1F", "true", "2024-01-01", ".inf", ".nan"]


def read(command="[app]", attributes="{}"):
    text = f"""
version: 1
resources:
  - {{type: slot, count: 1, label: task, with: [{{type: core, count: 1}}]}}
tasks:
  - slot: task
    count: {{per_slot: 1}}
    command: {command}
attributes: {attributes}
"""
    return json.loads(Jobspec.from_text(text).to_json())


@pytest.mark.parametrize("text", [*LOOKALIKES, "null", "~"])
def test_an_argument_keeps_its_text(text):
    assert read(f"\n      - app\n      - {text}")["tasks"][0]["command"] == ["app", text]


@pytest.mark.parametrize("text", LOOKALIKES)
def test_a_variable_and_a_name_keep_their_text(text):
    attributes = f"\n  system:\n    environment:\n      A: {text}\n    job:\n      name: {text}"
    system = read(attributes=attributes)["attributes"]["system"]
    assert (system["environment"], system["job"]) == ({"A": text}, {"name": text})


def test_true_names_a_program_and_a_number_does_not():
    assert read("[true]")["tasks"][0]["command"] == ["true"]
    with pytest.raises(FormatError, match=r"^tasks\[0\]\.command\[0\]: must be a string"):
        read("[1, 2]")


def test_other_values_have_the_types_of_yaml_1_2():
    user = read(attributes="{user: {v: [no, true, 010, 1e3, ~, 2024-01-01], 1: x}}")
    assert user["attributes"]["user"] == {"v": ["no", True, 10, 1000, None, "2024-01-01"], "1": "x"}


@pytest.mark.parametrize("text", [".inf", "-.inf", ".nan", "1e999"])
@pytest.mark.parametrize(("group", "key"), [("system", "duration"), ("user", "loss")])
def test_a_number_that_json_cannot_hold_is_refused(text, group, key):
    with pytest.raises(FormatError, match=rf"^attributes\.{group}\.{key}: must be a finite number"):
        read(attributes=f"{{{group}: {{{key}: {text}}}}}")


@pytest.mark.parametrize("number", [float("inf"), float("nan")])
def test_pythons_extensions_to_json_are_refused(number):
    with pytest.raises(FormatError, match=r"extra: must be a finite number"):
        Jobspec.from_text(json.dumps(jobspec(system={"extra": number})))


def test_aliases_and_merges_are_expanded():
    text = "a: &a {x: 1, y: 1}\nb: &b {x: 2, z: 2}\nc: {<<: [*a, *b], y: 3}"
    assert parse_jobspec_text(text)["c"] == {"x": 1, "y": 3, "z": 2}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "empty"),
        ("a: 1\nb: c: d", "line 2: not YAML"),
        ('{"a": 1,\n"b": [}', "line 2: not JSON"),
        ("a: 1\na: 2", "line 2: the key 'a' is given twice"),
        ("a: {{id}}", "quote text that begins with {"),
        ("a: 1\n---\na: 2", "line 2: not YAML"),
        ("a: &a [*a]", "nested more than"),
        ("a: {<<: 1}", "<< takes a mapping"),
    ],
)
def test_a_refusal_names_the_cause(text, cause):
    with pytest.raises(FormatError, match=cause):
        parse_jobspec_text(text)


def test_aliases_cannot_expand_without_bound(monkeypatch):
    monkeypatch.setattr("headrace.model.jobspec.reading.MAX_VALUES", 1000)
    levels = [f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]" for n in range(12)]
    with pytest.raises(FormatError, match="aliases expand"):
        parse_jobspec_text("\n".join(["k0: &k0 x", *levels]))


@pytest.mark.parametrize(
    "text",
    [
        "a: !!bool maybe",
        "a: !!int ''",
        "a: !!float x",
        "a: 0x_",
        'a: "\\UFFFFFFFF"',
        "%YAML 1.3\n---\na: 1",
        pytest.param('{"a": ' + "1" * 5000 + "}", id="a number of 5000 digits"),
    ],
)
def test_a_fault_deep_in_the_parser_is_an_ordinary_refusal(text):
    with pytest.raises(FormatError):
        parse_jobspec_text(text)


@given(json_values)
def test_a_jobspec_round_trips_as_json(extra):
    document = jobspec(system={"extra": extra})
    assert parse_jobspec_text(json.dumps(document)) == document


@given(st.lists(st.sampled_from(LOOKALIKES) | st.text(st.characters(codec="ascii")), max_size=3))
def test_arguments_round_trip_as_yaml(arguments):
    document, stream = jobspec(["app", *arguments]), io.StringIO()
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.dump(document, stream)
    assert parse_jobspec_text(stream.getvalue()) == document


@given(near("a", ": ", "- ", "\n", " ", "[", "]", "{", "}", "&a ", "*a", "<<", "? ", '"', "1", "_"))
def test_any_text_is_read_or_refused(text):
    assert_read_or_refused(Jobspec.from_text, text)
