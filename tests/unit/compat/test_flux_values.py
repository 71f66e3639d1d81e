"""The parts of the `flux` command and module that need no instance."""

import pytest

from headrace.cli.console import UsageError
from headrace.cli.submitting.flags import add_job_flags
from headrace.compat.flux.abbreviations import AbbreviatingParser
from headrace.compat.flux.api.jobspec import JobspecV1, checked
from headrace.compat.flux.api.sets import IDSET_FLAG_BRACKETS, Hostlist, IDset


def test_options_may_be_abbreviated_and_the_command_is_left_alone():
    add_job_flags(parser := AbbreviatingParser("flux run", ""))
    args = parser.parse(["--time", "5", "-n", "2", "--job-n=a", "--label", "app", "--n", "--time"])
    assert (args.time_limit, args.job_name, args.label_io) == ("5", "a", True)
    assert args.command == ["app", "--n", "--time"]
    with pytest.raises(UsageError, match="--gpus-per-task or --gpus-per-node"):
        parser.parse(["--gpus-per=1", "app"])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "f") for name in ("input", "output", "error", "stdout", "name", "queue", "bank")),
        *((name, True) for name in ("label_io", "unbuffered")),
        *((name, {"nofile": "9"}) for name in ("environment", "env_expand")),
        ("rlimits", {"nofile": 9}),
        ("duration", 9),
        ("tasks", [{"command": ["other"], "slot": "task", "count": {"per_slot": 1}}]),
    ],
)
def test_every_attribute_reaches_the_job(name, value):
    jobspec = JobspecV1.from_command(["true"])
    before = checked(jobspec)
    setattr(jobspec, name, value)
    assert getattr(jobspec, name) == value
    assert before != checked(jobspec) == checked(JobspecV1.from_command(["true"], **{name: value}))


def test_setting_any_other_attribute_gives_a_warning():
    with pytest.warns(UserWarning, match="outptu .* does not change the job"):
        JobspecV1.from_command(["true"]).outptu = "f"


def test_tasks_for_each_resource():
    jobspec = JobspecV1.per_resource(["a"], 8, 2, per_resource_type="node", per_resource_count=3)
    assert jobspec.resource_counts() == {"node": 2, "slot": 2, "core": 8}
    assert jobspec.getattr("shell.options.per-resource") == {"type": "node", "count": 3}
    with pytest.raises(ValueError, match="node or core"):
        JobspecV1.per_resource(["a"], nnodes=1, per_resource_type="gpu")


def test_options_add_to_what_is_there():
    jobspec = JobspecV1.from_submit(
        ["a"], ntasks=4, time_limit="2h", cwd="/", dependency=["afterok:f12"], env=["-*", "A=1"]
    )
    jobspec.apply_options(
        dependency=["singleton"], attributes={".user.note": "n"}, shell_options={"verbose": 1}
    ).apply_options(env=["B={{size}}"], rlimit=["-*", "nofile=9"])
    assert (jobspec.duration, jobspec.cwd, jobspec.environment) == (7200, "/", {"A": "1"})
    assert (jobspec.env_expand, jobspec.rlimits) == ({"B": "{{size}}"}, {"nofile": 9})
    assert [each["scheme"] for each in jobspec.getattr("dependencies")] == ["afterok", "singleton"]
    assert jobspec.attributes["user"] == {"note": "n"}


def test_a_jobspec_from_yaml(tmp_path):
    (path := tmp_path / "job.yaml").write_text(
        "version: 1\nattributes: {system: {duration: 5}}\n"
        "resources: [{type: slot, count: 2, label: t, with: [{type: core, count: 3}]}]\n"
        "tasks: [{command: [a], slot: t, count: {per_slot: 1}}]\n"
    )
    jobspec = JobspecV1.from_yaml_file(path)
    assert (jobspec.duration, jobspec.resource_counts()["core"]) == (5, 6)
    path.write_text("version: 1")
    with pytest.raises(ValueError, match=r"job\.yaml"):
        JobspecV1.from_yaml_file(path)


def test_idsets():
    ids = IDset("0-3").clear(1).set(7, 8)
    assert (str(ids), len(ids), ids.first(), ids.next(3), ids.last()) == ("0,2-3,7-8", 5, 0, 7, 8)
    assert (ids & "2-7") - 3 | [9] == IDset([2, 7, 9])
    assert IDset("1-2").encode(IDSET_FLAG_BRACKETS) == "[1,2]"
    with pytest.raises(ValueError, match="negative"):
        IDset([-1])


def test_hostlists():
    hosts = Hostlist(["a[9-10]", "a2"])
    assert (hosts.append("a9,b"), hosts.delete("b,c"), "a10" in hosts) == (2, 1, True)
    assert (hosts[-1], str(hosts[1:3]), str(hosts[IDset("0,2")])) == ("a9", "a[10,2]", "a[9,2]")
    assert (str(hosts.uniq()), hosts.index("a[10,2]")) == ("a[2,9-10]", [2, 0])
