import csv
import subprocess

from support.shell import needs_clients, results

pytestmark = needs_clients

HEAD = """
description: {name: trial, description: a small study}
batch: {type: flux, host: here, bank: "", queue: none}
study:
"""
RUN = ("maestro", "run", "-fg", "--autoyes", "--sleeptime=1", "--out=out", "study.yaml")


def step(name, command, more=""):
    run = f"{{cmd: '{command}', nodes: 1, procs: 1, walltime: '00:10:00', {more}}}"
    return f"  - {{name: {name}, description: a step, run: {run}}}\n"


def states(hr):
    with open(hr.cwd / "out/status.csv") as file:
        return {row["Step Name"]: row["State"] for row in csv.DictReader(file)}


def test_steps_succeed_and_fail(hr, shell):
    steps = [
        step("nested", "$(LAUNCHER) echo hello > word.txt"),
        step("plain", "cat $(nested.workspace)/word.txt", "nested: false, depends: [nested]"),
        step("bad", "exit 3", "depends: [plain]"),
    ]
    (hr.cwd / "study.yaml").write_text(HEAD + "".join(steps))
    shell(*RUN, status=None)
    assert states(hr) == {"nested": "FINISHED", "plain": "FINISHED", "bad": "FAILED"}
    (output,) = hr.cwd.glob("out/plain/plain.*.out")
    assert output.read_text() == "hello\n"
    assert results(hr.instance) == ["COMPLETED", "COMPLETED", "FAILED"]


def test_maestro_cancel(hr, shell):
    gate = hr.gate()
    (hr.cwd / "study.yaml").write_text(HEAD + step("endless", f"{gate.wait}; sleep infinity"))
    conductor = shell.spawn(*RUN, stdout=subprocess.DEVNULL)
    gate.open()
    shell("sh", "-c", "echo y | maestro cancel out")
    conductor.wait()
    assert states(hr) == {"endless": "CANCELLED"}
    assert results(hr.instance) == ["CANCELED"]
