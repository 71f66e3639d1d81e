"""Stand-ins for PBS's commands, written from its manual pages. Run as `pbs.py SPOOL COMMAND ...`.

A job starts at once, on hosts that are all this machine, unless it is in the queue `slow`.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

COMMANDS = ("qsub", "qselect", "qstat", "qdel", "pbsdsh")
_LINE_WIDTH = 60


def install(directory):
    """Returns the directory to put on PATH. Its file `calls` lists the commands that were run."""
    (spool := directory / "spool").mkdir(parents=True)
    for name in COMMANDS:
        (directory / name).write_text(
            f"#!/bin/sh\necho {name} >>{directory}/calls\n"
            f'exec {sys.executable} -P {__file__} {spool} {name} "$@"\n'
        )
        (directory / name).chmod(0o755)
    return directory


def _jobs(spool):
    jobs = {path.stem: json.loads(path.read_text()) for path in spool.glob("*.json")}
    return {key: job for key, job in jobs.items() if (spool / f"{key}.sh").exists()}


def qsub(spool, *arguments):
    parser = argparse.ArgumentParser(prog="qsub")
    parser.add_argument("-f", action="store_true")
    parser.add_argument("-l", action="append")
    for flag in "mSNrjoq":
        parser.add_argument(f"-{flag}")
    args = parser.parse_args(arguments)
    if args.q not in (None, "slow"):
        sys.exit("qsub: Unknown queue")
    resources = dict(item.split("=", 1) for item in args.l)
    count, *chunk = resources["select"].split(":")
    key = f"{len(list(spool.glob('*.json'))) + 1}.server"
    job = {"Job_Name": args.N, "job_state": "Q", "Resource_List.nodect": count}
    job |= {f"Resource_List.{name}": value for name, value in resources.items()}
    (script := spool / f"{key}.sh").write_text(sys.stdin.read())
    if args.q is None:
        hosts = [
            f"pbs{n % 2 if resources.get('place') != 'scatter' else n}" for n in range(int(count))
        ]
        job |= {"job_state": "R", "stime": int(time.time())}
        job["exec_host"] = "+".join(f"{host}/0" for host in hosts)
        job["exec_vnode"] = "+".join(
            f"({':'.join([host, *(chunk or ['ncpus=1'])])})" for host in hosts
        )
        (spool / f"{key}.nodes").write_text("".join(f"{host}.example.org\n" * 2 for host in hosts))
    (spool / f"{key}.new").write_text(json.dumps(job))
    (spool / f"{key}.new").rename(spool / f"{key}.json")
    if args.q is None:
        variables = {"PBS_JOBID": key, "PBS_NODEFILE": str(spool / f"{key}.nodes")}
        with open(f"{args.o or './'}{key}.OU", "w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = ["sh", "-c", 'bash "$0"; rm -f "$0"', script]
            subprocess.Popen(command, env=os.environ | variables, start_new_session=True, **streams)
    print(key)


def qselect(spool, flag, name):
    assert flag == "-N"
    print(*(key for key, job in _jobs(spool).items() if job["Job_Name"] == name), sep="\n")


def _each_job(spool, program, ids):
    jobs = _jobs(spool)
    yield from ((key, jobs[key]) for key in ids if key in jobs)
    if gone := [f"{program}: Unknown Job Id {key}" for key in ids if key not in jobs]:
        sys.exit("\n".join(gone))


def qstat(spool, flag, *ids):
    assert flag == "-f"
    for key, job in _each_job(spool, "qstat", ids):
        print("Job Id:", key)
        for name, value in job.items():
            line = f"    {name} = {time.ctime(value) if name == 'stime' else value}"
            print(*re.findall(f".{{1,{_LINE_WIDTH}}}", line), sep="\n\t")
        print()


def qdel(spool, *ids):
    for key, _ in _each_job(spool, "qdel", ids):
        (spool / f"{key}.sh").unlink(missing_ok=True)
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("PBS_NODEFILE") == str(spool / f"{key}.nodes"):
                    process.send_signal(signal.SIGTERM)


def pbsdsh(spool, flag, index, dashes, *command):
    """A task gets no input, and little of the caller's environment. Its status is not passed on."""
    assert (flag, dashes) == ("-n", "--")
    host = Path(os.environ["PBS_NODEFILE"]).read_text().split()[int(index)]
    kept = {key: value for key, value in os.environ.items() if key.startswith(("PBS_", "SANDBOX"))}
    subprocess.run(command, stdin=subprocess.DEVNULL, env=kept | {"STAND_IN_HOST": host})


if __name__ == "__main__":
    globals()[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
