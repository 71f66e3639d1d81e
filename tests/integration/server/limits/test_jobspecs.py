"""The limits of a jobspec, in a file and on the socket, and the ways that might lead round them."""

import json

import pytest

from support.capped import MIB, nested
from support.model import jobspec

HEAD = """\
version: 1
resources: [{type: slot, count: 1, label: task, with: [{type: core, count: 1}]}]
tasks: [{command: ["true"], slot: task, count: {per_slot: 1}}]
attributes:
  user:
"""


def with_user(value):
    return jobspec() | {"attributes": {"user": {"data": value}}}


def aliases(levels, leaf="x", wrap="[{}]"):
    """Each level names the one before it ten times."""
    lines = [
        f"a{n}: &a{n} " + wrap.format(", ".join([f"*a{n - 1}"] * 10)) for n in range(1, levels + 1)
    ]
    return HEAD + "".join(f"    {line}\n" for line in [f"a0: &a0 {leaf}", *lines])


def test_a_jobspec_may_be_64_levels_deep(capped):
    raw = capped.start().raw()
    job = capped("job", "submit", input=json.dumps(with_user(nested(61)))).stdout.strip()
    assert capped.hr.json("job", "info", job, "jobspec")["attributes"]["user"]["data"] == nested(61)
    assert "64 levels" in raw.submit(with_user(nested(62)))["error"]
    for levels in (62, 400, 990, 100_000):
        deep = "[" * levels + "1" + "]" * levels
        as_json = json.dumps(with_user("DEEP")).replace('"DEEP"', deep)
        version_2 = as_json.replace('"version": 1', '"version": 2, "policies": {}')
        for text in (as_json, version_2, f"{HEAD}    data: {deep}"):
            assert "64 levels" in capped.refusal("job", "submit", input=text)


@pytest.mark.parametrize(
    "flag",
    [
        "--setattr=user.data=" + "[" * 800 + "]" * 800,
        "--setattr=user" + ".a" * 50_000 + "=1",
        "--setopt=" + "a." * 50_000 + "a=1",
    ],
    ids=["value", "key", "option"],
)
def test_a_flag_cannot_nest_it_deeper(capped, flag):
    assert "64 levels" in capped.refusal("submit", "--dry-run", flag, "true")


def test_aliases_may_expand_to_a_million_values(capped):
    text = aliases(5) + f"    more: [{', '.join(['*a5'] * 7)}]"  # 901,000 in all
    done = capped("job", "submit", "--dry-run", input=text)
    assert done.stdout.count('"x"') == 811_111


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (aliases(30), "1,000,000 values"),
        (aliases(30, "{k: v}", "{{<<: [{}]}}"), "1,000,000 values"),
        (aliases(5, "x" * 100_000), "64 MiB"),
        (aliases(5, "{? " + "k" * 100_000 + " : v}"), "64 MiB"),
        (HEAD + "    a: &a [*a, *a]", "64 levels"),
        (HEAD + "    a: &a {<<: *a}", "64 levels"),
        (HEAD + "    a: 0x" + "f" * 100_000, "1,000 bits"),
    ],
    ids=["lists", "merges", "text", "keys", "cycle", "merged cycle", "integer"],
)
def test_yaml_that_expands_further_is_refused(capped, text, limit):
    assert limit in capped.refusal("job", "submit", "--dry-run", input=text)


def test_an_anchor_may_be_used_again(capped):
    done = capped("job", "submit", "--dry-run", input=HEAD + "    a: [&x 1, &x 2, *x]")
    assert (json.loads(done.stdout)["attributes"]["user"], done.stderr) == ({"a": [1, 2, 2]}, "")


def test_a_long_key_is_not_copied_for_each_value_below_it(capped):
    assert "first" in capped.start().raw().submit(with_user({"k" * 30 * MIB: [0] * 500_000}))


def version_2(jobs, user=None):
    document = with_user(user) | {"version": 2}
    document["tasks"] = [document["tasks"][0] | {"name": f"t{n}"} for n in range(jobs)]
    return json.dumps(document)


def test_a_version_2_file_may_have_200_jobs(capped):
    capped.start()
    assert len(capped("job", "submit", "-u", "hold", input=version_2(200)).stdout.split()) == 200
    assert "200 jobs" in capped.refusal("job", "submit", input=version_2(2000))
    assert "2,000 entries" in capped.refusal("job", "submit", input=version_2(100_000))
    copies = version_2(200, [[]] * 500_000)
    assert "4,000,000 values" in capped.refusal("job", "submit", input=copies)


def test_resources_and_tasks_may_have_2000_entries(capped):
    raw, document = capped.start().raw(), jobspec()
    (slot,), (task,) = document["resources"], document["tasks"]
    assert "first" in raw.submit(document | {"tasks": [task] * 2000})
    assert "2,000 entries" in raw.submit(document | {"tasks": [task] * 100_000})["error"]
    slots = [slot | {"label": f"s{n}"} for n in range(100_000)]
    assert "2,000 vertices" in raw.submit(document | {"resources": slots})["error"]
    assert "first" in raw.submit(jobspec(system={"or-resources": [[slot]] * 999}))
    others = jobspec(system={"or-resources": [[slot]] * 100_000})
    assert "2,000 vertices" in raw.submit(others)["error"]


def test_text_that_every_row_repeats_may_have_4096_characters(capped):
    raw, batch = capped.start().raw(), [[0, ["a"], None]] * 1000
    job = capped("submit", "--urgency=0", "--job-name", "n" * 4096, "true").stdout.strip()
    assert capped.hr.info(job)["name"] == "n" * 4096
    long = "/" + "1" * 2 * MIB
    for system in (
        {"job": {"name": long}},
        *({key: long} for key in ("cwd", "project", "bank")),
        {"dependencies": [{"scheme": "begin-time", "value": "0" * 2 * MIB}]},
    ):
        assert "4,096 characters" in raw.submit(jobspec(system=system), jobs=batch)["error"]
    assert "4,096 characters" in capped.refusal("update", job, "name=" + "n" * 100_000)


def test_a_job_may_have_a_million_tasks(capped):
    capped.start()
    capped("submit", "--urgency=0", "-N1", "--tasks-per-node=1000000", "true")
    capped("submit", "--urgency=0", "-N1", "--tasks-per-core=250000", "true")
    capped("submit", "--urgency=0", "-n", "1-2000000000", "true")
    for size in (("-n", "2000000000"), ("-N1", "--tasks-per-core=1000000")):
        assert "1,000,000 tasks" in capped.refusal("submit", *size, "true")


def test_no_range_other_shape_or_growth_gives_it_more(capped):
    raw = capped.start().raw()
    for options in (
        {"ntasks": "1+"},
        {"shape": "node/slot=1-4/core"},
        {"system": {"or-resources": [jobspec(ntasks=4)["resources"]]}},
        {"system": {"elastic": {"on-resize": "tasks"}}},
    ):
        document = jobspec(**options)
        document["tasks"][0]["count"] = {"per_slot": 250_000}
        assert "first" in raw.submit(document)
        document["tasks"][0]["count"] = {"per_slot": 1_000_000}
        assert "1,000,000 tasks" in raw.submit(document)["error"]


def test_retries_rules_and_durations(capped):
    raw = capped.start().raw()

    def firing(limit):
        rule = {"trigger": "time", "value": "1h", "action": "submit", "target": "a", "limit": limit}
        return {"rules": {"tasks": ["a"], "actions": [rule]}}

    def timeout(text):
        return {"shell": {"options": {"exit-timeout": text}}}

    for inside, past, limit in (
        ({"retry": {"count": 10_000}}, {"retry": {"count": 10**18}}, "0 to 10000"),
        (firing(1_000_000), firing(2 * 10**9), "1,000,000 at most"),
        ({"on-output": ["/a+/=fail"] * 100}, {"on-output": ["/a+/=fail"] * 10**6}, "100 of these"),
        ({"on-output": ["a" * 4091 + "=fail"]}, {"on-output": ["=emit:" * MIB + "\n"]}, "4,096"),
        (timeout("1".zfill(500)), timeout("1" * 10 * MIB + "x"), "500 characters"),
    ):
        assert "first" in raw.submit(jobspec(system=inside))
        assert limit in raw.submit(jobspec(system=past))["error"]
