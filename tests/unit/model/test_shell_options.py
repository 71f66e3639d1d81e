import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.errors import FormatError
from headrace.formats import idset
from headrace.model.jobspec.shell_options import (
    check_launch_settings,
    parse_affinity_map,
    read_files,
)

from support.strategies import assert_read_or_refused, damaged, near

OFFERED = {
    "cpu-affinity": "per-task",
    "gpu-affinity": "map:0;1",
    "env-expand": {"OUT": "{{tmpdir}}"},
    "input": {"stdin": {"type": "file", "path": "in"}, "batch-timeout": 0.5},
    "output": {
        "stdout": {"type": "file", "path": "out", "label": True},
        "stderr": {"buffer": {"type": "none"}},
        "mode": "append",
    },
    "per-resource": {"type": "core", "count": 2},
    "rlimit": {"nofile": 1024, "core": -1},
    "verbose": 1,
}
FILE = {"mode": 0o100755, "encoding": "utf-8", "data": "é\n"}


def check(options):
    return check_launch_settings({"attributes": {"system": {"shell": {"options": options}}}})


def test_the_offered_options_are_accepted():
    assert check(OFFERED) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stage-in": 1}, "stage-in: this option is not offered; known: cpu-affinity"),
        ({"output": {"client": {}}}, "output.client: this option is not offered"),
        ({"output": {"limit": "much"}}, "output.limit: 'much' is not a size"),
        ({"output": {"limit": 0}}, "output.limit: a limit on output must be more than 0"),
        ({"rlimit": {"bogus": 1}}, "rlimit.bogus: this option is not offered"),
        ({"rlimit": {"nofile": -2}}, "rlimit.nofile: must be an integer"),
        ({"output": "x"}, "output: must be a mapping"),
        ({"output": {"mode": "x"}}, "output.mode: must be truncate or append"),
        ({"output": {"stdout": {"type": "file"}}}, "output.stdout.path: is missing"),
        ({"input": {"stdin": {"path": ""}}}, "input.stdin.path: the path is empty"),
        ({"input": {"batch-timeout": "x"}}, "input.batch-timeout: 'x' is not a duration"),
        ({"cpu-affinity": "yes"}, "cpu-affinity: must be on or off"),
        ({"cpu-affinity": "map:0;;1"}, "cpu-affinity: has an empty entry"),
        ({"per-resource": {"type": "gpu"}}, "per-resource.type: must be node or core"),
    ],
)
def test_a_refusal_names_the_option(options, message):
    with pytest.raises(FormatError) as refusal:
        check(options)
    assert str(refusal.value).startswith(f"-o {message}")


@given(st.lists(st.sets(st.integers(0, 70), min_size=1).map(sorted), min_size=1, max_size=4))
def test_an_affinity_map_round_trips_as_idsets_and_as_masks(tasks):
    masks = (hex(sum(1 << cpu for cpu in cpus)) for cpus in tasks)
    assert parse_affinity_map("map:" + ";".join(map(idset.encode, tasks))) == tasks
    assert parse_affinity_map("map:" + ";".join(masks)) == tasks


def test_a_text_file_keeps_its_permissions_only():
    assert read_files({"run": FILE}) == [("run", 0o755, "é\n".encode())]


@given(st.binary())
def test_a_binary_file_round_trips(content):
    entry = {"mode": 0o600, "encoding": "base64", "data": base64.b64encode(content).decode()}
    assert read_files({"data": entry}) == [("data", 0o600, content)]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        *(({name: FILE}, "must be plain") for name in ("../up", "/root", "..", "")),
        ({"a": FILE | {"encoding": "blobvec"}}, r"files\.a\.encoding: must be"),
        ({"a": FILE | {"encoding": "base64", "data": "abc"}}, r"files\.a\.data: is not base64"),
        ({"a": FILE | {"encoding": "base64", "data": "#!?*"}}, r"files\.a\.data: is not base64"),
    ],
)
def test_a_bad_file_is_refused(files, cause):
    with pytest.raises(FormatError, match=cause):
        read_files(files)


def test_damaged_options_and_files_are_accepted_or_refused():
    for options in damaged(OFFERED):
        assert_read_or_refused(check, options)
    for files in damaged({"run": FILE}):
        assert_read_or_refused(read_files, files)


@given(near("0", "3", "0x", "f", "-", ",", ";"))
def test_any_affinity_map_is_accepted_or_refused(text):
    assert_read_or_refused(check, {"cpu-affinity": f"map:{text}"})
