"""`job submit`, with jobspec files."""

import json

YAML = """
version: 1
resources:
  - {type: slot, label: task, count: 1, with: [{type: core, count: 1}]}
tasks:
  - command: %s
    slot: task
    count: {per_slot: 1}
attributes:
  system: {duration: %s}
%s
"""


def jobspec(command="[/bin/true]", duration="0", more=""):
    return YAML % (command, duration, more)


def test_arguments_keep_their_text(hr):
    words = ["10:00:00", "no", "010", "1e3", "1.10", "0x1F", "true", "null", "2026-01-01"]
    (hr.cwd / "job.yaml").write_text(jobspec(f"[echo, {', '.join(words)}]"))
    job = hr("job", "submit", "job.yaml").stdout.strip()
    assert hr("job", "attach", job).stdout.split() == words


def test_a_malformed_jobspec_is_refused_before_an_id_is_issued(hr):
    for text, named in [
        (jobspec("[]"), "command"),
        (jobspec('[echo, "a\\0b"]'), "command"),
        (jobspec(duration=".inf"), "duration"),
        (jobspec(duration=".nan"), "duration"),
        (jobspec(duration="-1"), "duration"),
        (jobspec(more="  user: {deep: [.nan]}"), "deep"),
        ("{not: [closed", "stdin"),
        ("", "stdin"),
    ]:
        assert named in hr.refusal("job", "submit", input=text), text
    assert "absent.yaml" in hr.refusal("job", "submit", "absent.yaml")
    assert hr.instance.last() == []


def test_an_unknown_system_attribute_is_kept_with_a_warning(hr):
    done = hr("job", "submit", "-uhold", "-fwaitable", input=jobspec(duration="0, site: x"))
    assert "site" in done.stderr
    job = hr.instance.job(done.stdout.strip())
    assert job.jobspec()["attributes"]["system"]["site"] == "x"
    assert job.info().urgency == 0


def test_numbers_that_json_cannot_hold_never_reach_it(hr):
    job = hr.submit("--urgency=hold", "-tinf", "true")
    for value in ("NaN", "Infinity", "1e999", "[1e999]", str(10**30)):
        hr("job", "memo", job, f"x={value}", status=None)
        hr("submit", f"-Suser.x={value}", "--urgency=hold", "true", status=None)
    hr("update", job, "duration=nan", status=1)
    documents = [json.dumps(job.jobspec()) for job in hr.instance.last(None)]
    documents += [hr("jobs", "--json").stdout, *hr("journal").stdout.splitlines()]
    constants = []
    for document in documents:
        json.loads(document, parse_constant=constants.append)
    assert constants == []
