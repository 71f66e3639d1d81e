import csv
import json

import pytest

from headrace.cli.main import main

# A job of 1,000 s on the whole machine, and one of 15 s that comes a second later.
TRACE = """; MaxProcs: 4
1 0 -1 1000 4 -1 -1 4 1000 -1 1 1 1 -1 -1 -1 -1 -1
2 1 -1 15 4 -1 -1 4 15 -1 1 1 1 -1 -1 -1 -1 -1
"""


def test_a_short_job_gets_through_beside_a_long_one_and_no_work_is_lost(tmp_path, capsys):
    (trace := tmp_path / "trace").write_text(TRACE)
    files = f"--starts={tmp_path}/starts", f"--report={tmp_path}/report.html"
    assert not main(["simulate", str(trace), "--time-slice=10s", "--check", "--json", *files])
    long, short = csv.DictReader((tmp_path / "starts").read_text().splitlines())
    assert round(float(short["end"]) - float(short["start"])) == 25 and float(short["start"]) < 11
    assert round(float(long["end"])) == 1015
    assert round(json.loads(capsys.readouterr().out)["utilization"], 3) == 1


@pytest.mark.parametrize("flags", [["--slice-depth=3"], ["--slice-depth=1", "--time-slice=1m"]])
def test_a_depth_that_would_do_nothing_is_refused(flags, capsys):
    assert main(["simulate", "trace", *flags])
    assert "--slice-depth needs --time-slice, and is 2 or more" in capsys.readouterr().err
