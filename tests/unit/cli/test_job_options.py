import json

import pytest

from headrace import Jobspec
from headrace.cli.main import main
from headrace.client.jobspec.options import OPTIONS
from headrace.model.jobspec.sizing import Size


def test_every_option_reaches_the_jobspec_in_one_way():
    for keyword, option in OPTIONS.items():
        by_name = keyword in (*Size._fields, "env", "alternatives")
        ways = [option.path, option.apply, by_name]
        assert sum(map(bool, ways)) == 1, keyword


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("-N2 -n4 --mem=1G -t5", {"nodes": 2, "ntasks": 4, "mem": 2**30, "time_limit": 300}),
        ("--resource=a=2,b --job-name=x", {"resources": {"a": 2, "b": 1}, "name": "x"}),
        ("--output=o -l -u", {"output": "o", "label_io": True, "unbuffered": True}),
        ("--needs=a --dependency=singleton", {"needs": "a", "dependencies": ["singleton"]}),
        ("--retries=2 --retry-on=3,1", {"retries": 2, "retry_on": [1, 3]}),
        ("-n1-4 --malleable --weight=2", {"ntasks": "1-4", "malleable": True, "weight": 2}),
        ("--kill-at=@4000000000 -Suser.a", {"kill_at": 4e9, "attributes": {"user.a": 1}}),
        ("--no-requeue", {"requeue": False}),
        ("", {"needs": [], "preemptible_after": False, "queue": None}),
    ],
)
def test_flags_and_keywords_give_the_same_jobspec(capsys, flags, keywords):
    assert main(["submit", "--dry-run", *flags.split(), "true"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == Jobspec.from_command(["true"], **keywords).to_dict()


def test_every_kind_of_dependency_joins_the_one_list():
    jobspec = Jobspec.from_command(
        ["true"], begin_time=4e9, needs="b", makes="a", dependencies="afterok:12"
    )
    listed = jobspec.to_dict()["attributes"]["system"]["dependencies"]
    assert [entry["value"] for entry in listed] == ["12", "a", "b", "4000000000.000"]
