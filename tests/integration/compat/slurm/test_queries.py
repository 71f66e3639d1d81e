"""squeue, sacct, sinfo, scancel and scontrol, on virtual time."""

import getpass
import os
import shlex
import time

import pytest

from headrace.client.instance import pool_of
from headrace.client.jobspec.jobspec import Jobspec, parts_of
from headrace.client.submission import Submission, new_throttle, submit_all
from headrace.compat.slurm.commands.main import main

QUEUES = """
[queues.short]
policy.limits.duration = "1h"
[queues.long]
[policy.jobspec.defaults.system]
queue = "long"
"""


class Slurm:
    def __init__(self, simulated, capsys):
        self._simulated, self._capsys = simulated, capsys

    def start(self, config=""):
        self.instance = self._simulated.start("--test-size=2", config=config).instance
        return self

    def __call__(self, line, status=0):
        name, *words = shlex.split(line)
        ended, printed = main(name, words), self._capsys.readouterr()
        assert ended == status, printed.err
        return printed.err if status else printed.out.splitlines()

    def submit(self, script, copies=(None,), throttle=None, asked=(), **options):
        attributes = {"slurm": {"last-index": copies[-1], **dict(asked)}}
        parts = parts_of(
            Jobspec.from_command(["sh", "-c", script], attributes=attributes, **options)
        )
        jobs = (Submission(parts._replace(copy=copy), 16) for copy in copies)
        with pool_of(self.instance).borrow() as connection:
            list(submit_all(connection, jobs, print, new_throttle(throttle)))
        time.sleep(1)


@pytest.fixture
def stopped(simulated, capsys, monkeypatch):
    monkeypatch.setenv("HEADRACE_DEBUG", "1")
    monkeypatch.setenv("HEADRACE_STATE", str(simulated.state))
    return Slurm(simulated, capsys)


@pytest.fixture
def slurm(stopped):
    return stopped.start()


def test_why_jobs_wait(slurm):
    slurm.submit("sleep 999", range(4), throttle=1, asked={"array": "0-3%1"})
    slurm.submit("true", nodes=2)
    slurm.submit("true", begin_time=time.time() + 999)
    slurm.submit("true", dependencies=[f"afterok:{slurm.instance.job('slurm:5').id}"])
    slurm("scontrol hold 1_3")
    assert slurm("squeue -h -S i -o '%i %t %r'") == [
        "1_0 R None",
        "1_[1-2%1] PD JobArrayTaskLimit",
        "1_3 PD JobHeldUser",
        "5 PD Resources",
        "6 PD BeginTime",
        "7 PD Dependency",
    ]
    assert slurm("squeue -hr -j 1_[1-2],6 -S i -O JobID:2,ArrayTaskID:.4") == [
        "3    1", "4    2", "6  N/A",
    ]  # fmt: skip


def test_how_jobs_ended(slurm):
    for script in ("true", "exit 3", "exit 255"):
        slurm.submit(script)
    slurm.submit("sleep 999", time_limit=70)
    slurm.submit("sleep 999")
    slurm("scancel 5")
    slurm.instance.drain()
    assert slurm("sacct -nP -o jobid,state,exit -j 1,2,3") == [
        "1|COMPLETED|0:0", "2|FAILED|3:0", "3|FAILED|255:0",
    ]  # fmt: skip
    assert slurm("sacct -np -j 4 -o State,Elapsed,Timelimit") == ["TIMEOUT|00:01:10|00:01:10|"]
    assert slurm("sacct -nP -j 5 -o State") == [f"CANCELLED by {os.geteuid()}"]
    assert slurm("sacct -j 5 -o JobID,State,JobName%-8") == [
        "JobID             State JobName  ",
        "------------ ---------- -------- ",
        "5            CANCELLED+ sh       ",
    ]
    assert slurm("squeue -h") == []
    assert slurm("squeue -h -t F,to -S i -o %t") == ["F", "F", "TO"]
    time.sleep(301)
    assert slurm("squeue -h -t all") == []


def test_the_window_of_sacct(slurm):
    slurm.submit("exit 1")
    time.sleep(3600)
    slurm.submit("sleep 9999")
    time.sleep(600)
    for options, ids in {
        "-S now-2hours": "1 2",
        "-S now-30minutes": "2",
        "-S now-2hours -E now-30minutes": "1",
        "-s R": "2",
        "-s F": "",
        "-s F -j 1,2": "1",
        "-s R -S now-2hours": "1 2",
        "-s failed -S now-2hours --name sh": "1",
        "-S now-2hours --name other": "",
    }.items():
        assert slurm(f"sacct -nP -o JobID {options}") == ids.split(), options


def test_scancel_takes_only_what_passes_every_filter(slurm):
    slurm.submit("sleep 999", range(5), name="a")
    slurm.submit("sleep 999", name="b")
    slurm("scancel 1_[3-4] 99")
    slurm("scancel --name b --state RUNNING")
    assert slurm("squeue -hr -S i -o %i") == ["1_0", "1_1", "1_2", "6"]
    slurm("scancel -n a")
    time.sleep(1)
    assert slurm("sacct -nP -j 1_2 -o Start") == ["None"]
    slurm(f"scancel -u {getpass.getuser()}")
    slurm.instance.drain()


def test_updates_and_requeues(stopped):
    slurm = stopped.start(QUEUES)
    slurm.submit("sleep 999", nodes=2, time_limit=600)
    slurm.submit("exit 1", time_limit=600)
    slurm("scontrol update JobId=1 TimeLimit+=5")
    slurm("scontrol update job 2 timelimit=30:00 Partition=short Name=x Account=y Comment='a b'")
    assert slurm("squeue -h -S i -o '%l %P %j %a %k'") == [
        "15:00 long sh (null) (null)", "30:00 short x y a b",
    ]  # fmt: skip
    slurm("scontrol requeue 1")
    time.sleep(30)
    assert "Restarts=1" in slurm("scontrol -o show job 1")[0].split()
    slurm("scancel 1")
    slurm.instance.drain()
    slurm("scontrol update PartitionName=short State=DOWN")
    slurm("scontrol update PartitionName=long State=DOWN")
    slurm("scontrol requeue 2")
    assert slurm("squeue -h -o '%i %R'") == ["2 (PartitionDown)"]
    assert slurm("sinfo -h -o '%P %a %l %D'") == ["short down 1:00:00 2", "long* down infinite 2"]


def test_a_nice_value_outlasts_a_hold(slurm):
    slurm.submit("sleep 999", nodes=2)
    slurm.submit("true", asked={"nice": True})
    for line, shown in (
        ("hold 2", "100 0"),
        ("release 2", "100 9"),
        ("update JobId=2 Nice=3", "3 14"),
        ("hold 2", "3 0"),
        ("update JobId=2 Nice", "100 0"),
        ("update JobId=2 Nice=0", "0 0"),
        ("release 2", "0 16"),
    ):
        slurm(f"scontrol {line}")
        assert slurm("squeue -h -j 2 -o '%y %Q'") == [shown], line
    assert "not a number" in slurm("scontrol update JobId=2 Nice=x Name=y", status=1)
    assert slurm("squeue -h -j 2 -o %j") == ["sh"]


def test_a_jobs_script_can_be_written_out(slurm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "#!/bin/sh\n#SBATCH --hold\necho \u00e9\n"
    (tmp_path / "job.sh").write_text(script)
    slurm("sbatch job.sh")
    assert slurm("scontrol write batch_script 1 -") == script.splitlines()
    slurm("scontrol write batch_script 1")
    assert (tmp_path / "slurm-1.sh").read_text() == script
    assert "no/x" in slurm("scontrol write batch_script 1 no/x", status=1)


def test_fields_that_are_not_measured_are_empty(slurm, capsys):
    slurm.submit("true")
    assert main("sacct", ["-nP", "-j1", "-o", "JobID,maxvmsize%20,User"]) == 0
    printed = capsys.readouterr()
    assert printed.out == f"1||{getpass.getuser()}\n"
    assert printed.err == "sacct: warning: not measured here, and left empty: MaxVMSize\n"


def test_suspending(slurm):
    slurm.submit("sleep 999")
    for command, state in (("suspend", "S"), ("resume", "R")):
        slurm(f"scontrol {command} 1")
        time.sleep(1)
        assert slurm("squeue -h -o %t") == [state]


def test_nodes(slurm):
    slurm.submit("sleep 999")
    host = slurm.instance.nodes()[1].host
    slurm(f"scontrol update NodeName={host} State=DRAIN Reason=fan")
    assert slurm("sinfo -h -o '%t %D %C'") == ["alloc 1 1/0/0/1", "drain 1 0/0/1/1"]
    assert slurm("sinfo -hR -o '%E %N'") == [f"fan {host}"]
    assert "State=IDLE+DRAIN" in slurm(f"scontrol show node {host} -o")[0]
    slurm(f"scontrol update NodeName={host} State=RESUME")
    assert slurm("sinfo -h -o %F") == ["1/1/0/2"]


def test_variables_yield_to_flags_and_names_stay_on_their_row(slurm, monkeypatch):
    slurm.submit("sleep 999", name="a\nb\x1b")
    monkeypatch.setenv("SQUEUE_FORMAT", "%i %T")
    monkeypatch.setenv("SQUEUE_STATES", "PD")
    assert slurm("squeue") == ["JOBID STATE"]
    (name,) = slurm("squeue -h -t R -o %j")
    assert name.isprintable()


def test_every_field_has_a_value_in_every_state(slurm):
    slurm.submit("true", mem="1M")
    slurm.submit("sleep 999", range(4), asked={"mem": 2**30})
    slurm.instance.submit(["true"])
    for line in ("squeue -t all -o %all", "sacct -P -o all"):
        rows = slurm(line)
        assert len(rows) == 6
        assert len({row.count("|") for row in rows}) == 1
    assert "|1G|" in slurm("sacct -P -o all -j 2_0")[1]
    assert len(slurm("sinfo -o %all")) == 3
    assert len(slurm("scontrol -o show jobs")) == 5


def test_refusals(slurm):
    slurm.submit("sleep 999", asked={"no-requeue": True})
    for line, error in {
        "squeue -j 9": "Invalid job id specified",
        "squeue -j x": "Invalid job id: x",
        "squeue -t nope": "Invalid job state",
        "squeue -o %~": "Invalid format",
        "squeue -O Nope": "Invalid format",
        "squeue --json": "--json",
        "squeue -M other": "no cluster is named 'other'",
        "squeue -u nobody-at-all": "no user",
        "sacct -o Nope": "Invalid field",
        "sacct -S soon": "not a time",
        "sinfo -t nope": "Invalid node state",
        "scancel": "No job identification",
        "scancel -s NOPE 1": "not a signal",
        "scontrol": "required",
        "scontrol reboot": "not offered",
        "scontrol show": "are offered",
        "scontrol show job 9": "Invalid job id specified",
        "scontrol show partition p": "not found",
        "scontrol show hostnames": "host list is empty",
        "scontrol write config": "only `write batch_script",
        "scontrol write batch_script 1": "has no batch script",
        "scontrol write batch_script 9": "Invalid job id",
        "sbatch -d afterok: --wrap true": "lacks a job's id",
        "scontrol hold 9": "Invalid job id",
        "scontrol requeue 1": "--no-requeue",
        "scontrol update JobId=1 NumNodes=2": "numnodes cannot be updated",
        "scontrol update JobId=1 Name=x": "only the duration",
    }.items():
        (said,) = slurm(line, status=1).splitlines()
        assert error in said, line
