"""Finds the command, runs it, and turns every failure into one line and an exit status.

Only the chosen command's module is imported, since import time is most of a command's cost.
"""

import gc
import os
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from headrace.cli.console import Parser, UsageError, complain, prepare_streams
from headrace.errors import HeadraceError
from headrace.version import __version__

# A command has a summary, and a group has commands of its own.
COMMANDS: dict[str, Any] = {
    "run": "run a job, and show its output until it ends",
    "submit": "queue a job, or many copies of one",
    "bulksubmit": "queue a job for each line of input",
    "batch": "queue a script, to run in an instance of its own",
    "alloc": "start a shell in an instance of its own",
    "proxy": "run a command in the instance of a batch or alloc job",
    "uri": "print the URI of the instance of a batch or alloc job",
    "exec": "run a command once on each node, beside the jobs there",
    "jobs": "list jobs",
    "pstree": "draw jobs as a tree, with those inside batch and alloc jobs",
    "why": "say what a job waits for, or why it failed",
    "rerun": "submit ended jobs again, with the jobs that failed because of them",
    "cancel": "cancel jobs",
    "pgrep": "find jobs by name",
    "pkill": "cancel jobs by name",
    "logs": "show the output of jobs, captured or in files",
    "watch": "show the output of many jobs",
    "usage": "account for core-, GPU- and node-seconds",
    "efficiency": "compare what jobs asked for with what they used, and suggest flags",
    "shares": "show each user's and bank's fair share",
    "update": "change what waiting jobs ask for, or a job's time limit",
    "job": {
        "attach": "show a job's output, and feed it input",
        "status": "wait for jobs, and exit with their largest exit code",
        "wait": "take the results of waitable jobs",
        "wait-event": "wait for one event of a job",
        "eventlog": "show a job's events",
        "info": "print a job's jobspec, R or eventlog",
        "resources": "show what a job holds, or held",
        "taskmap": "print which node each task was started on",
        "submit": "queue a jobspec file",
        "list": "list jobs as a JSON object a line",
        "id": "convert job ids between encodings",
        "last": "print the ids of your latest jobs",
        "kill": "send a signal to running jobs",
        "raise": "raise an exception on jobs",
        "killall": "send a signal to all running jobs",
        "raiseall": "raise an exception on all active jobs",
        "urgency": "hold, release, reorder or expedite jobs",
        "memo": "attach notes to a job",
        "emit": "deliver a symbol before the job ends",
        "grow": "ask for more nodes, slots or pools for a running job",
        "shrink": "give back some of a running job's nodes, slots or pools",
        "metric": "report a number that rules can act on",
        "requeue": "let a job checkpoint, and queue it again",
        "suspend": "stop a job's processes, and lend its cores to others",
        "resume": "let a suspended job go on",
        "timeleft": "print the seconds that a job has left",
        "stats": "count jobs by state and result",
        "purge": "remove inactive jobs for good",
    },
    "dag": {
        "status": "count a DAG's jobs, and explain its failures",
        "wait": "close a DAG, and wait for its jobs",
        "cancel": "close a DAG, and cancel its jobs",
        "close": "end submission to a DAG",
        "list": "list your DAGs",
        "eventlog": "show the events of a DAG's jobs",
        "graph": "draw a DAG in Mermaid or DOT",
    },
    "symbol": {
        "send": "send a message that jobs can wait for",
        "clear": "forget a message, or what became of a symbol's producers",
    },
    "queue": {
        "list": "list queues with their limits",
        "status": "say whether queues take and start jobs",
        "stop": "keep a queue from starting jobs",
        "start": "let a queue start jobs again",
        "disable": "make a queue refuse new jobs",
        "enable": "let a queue take new jobs again",
        "drain": "wait until no job is active",
        "idle": "wait until no job is running",
    },
    "resource": {
        "list": "list what is free, allocated and down",
        "info": "count nodes, cores and GPUs",
        "R": "print the resources as R",
        "status": "list nodes by their health",
        "drain": "keep new jobs off nodes",
        "undrain": "let nodes take jobs again",
    },
    "provider": {"list": "list providers with their allocations and failures"},
    "sched": {"load": "swap the scheduling policy", "status": "name the policy that is loaded"},
    "simulate": "run a workload through the scheduler on virtual time",
    "top": "watch resources, the queue and jobs, live",
    "web": "serve a live page for the instance, to open in a browser",
    "report": "write a page with a timeline of jobs, DAGs and failures",
    "journal": "print every job's events in commit order",
    "replay": "work out a job's state from an eventlog file",
    "start": "start an instance",
    "join": "lend this machine to an instance",
    "hostlist": "print the hosts of jobs or of the instance",
    "compat": {"env": "print what puts Flux's or Slurm's commands on the path"},
    "completion": "print a completion script for bash, zsh or fish",
    "uptime": "describe the instance",
    "backup": "copy the instance's state, even while it runs",
    "check": "verify a stopped instance's state, and repair it",
    "service": {"install": "write a systemd unit that starts the instance at boot"},
    "shutdown": "stop the instance",
}


def module_of(words: list[str]) -> ModuleType:
    # `raise` is a keyword, so its module is `raise_`.
    names = ["raise_" if word == "raise" else word.replace("-", "_").lower() for word in words]
    return import_module(".".join(["headrace.cli.commands", *names]))


class Dialect(NamedTuple):
    """The commands, their modules and their parser. The `flux` command has others."""

    commands: dict[str, Any] = COMMANDS
    module_of: Callable[[list[str]], ModuleType] = module_of
    parser: type[Parser] = Parser


def main(argv: list[str] | None = None, dialect: Dialect | None = None) -> int:
    prepare_streams()
    try:
        try:
            return _dispatch(sys.argv[1:] if argv is None else argv, dialect or Dialect())
        finally:
            sys.stdout.flush()
    except (HeadraceError, TimeoutError) as error:
        complain(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would fail to flush it again
        if isinstance(error, BrokenPipeError):
            return 141
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except Exception as error:
        if os.environ.get("HEADRACE_DEBUG"):
            raise
        complain(f"internal error: {error!r}; set HEADRACE_DEBUG=1 for the details")
        return 1


def _dispatch(arguments: list[str], dialect: Dialect) -> int:
    if arguments[:1] in (["--version"], ["-V"], ["version"]):
        print(f"headrace {__version__}")
        return 0
    while arguments[:1] in (["--parent"], ["-p"]):
        _turn_to_parent()
        arguments = arguments[1:]
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    words: list[str] = []
    found: Any = dialect.commands
    while isinstance(found, dict):
        if not arguments or arguments[0] in ("-h", "--help"):
            print(_overview(words, found), file=sys.stdout if arguments else sys.stderr)
            return 0 if arguments else 2
        word, *arguments = arguments
        if word not in found:
            raise UsageError(_unknown(words, word, found))
        words.append(word)
        found = found[word]
    module = dialect.module_of(words)
    gc.freeze()  # what is imported lives until the exit, where scanning it would cost milliseconds
    parser = dialect.parser(" ".join(["headrace", *words]), module.__doc__ or found)
    module.configure(parser)
    return int(module.run(parser.parse(arguments)) or 0)


def _turn_to_parent() -> None:
    """Points the environment at the enclosing instance. With none, it does nothing, as in Flux."""
    if parents := os.environ.pop("HEADRACE_PARENT_URIS", "").split():
        os.environ["HEADRACE_URI"] = parents[0]
        os.environ["HEADRACE_PARENT_URIS"] = " ".join(parents[1:])
        os.environ.pop("FLUX_JOB_ID", None)
        if job := os.environ.pop("FLUX_ENCLOSING_ID", None):
            os.environ["FLUX_JOB_ID"] = job


def _overview(words: list[str], commands: dict[str, Any]) -> str:
    prefix = " ".join(["headrace", *words])
    lines = [f"usage: {prefix}{'' if words else ' [--parent]'} COMMAND [OPTIONS]", ""]
    for name, entry in commands.items():
        lines.append(f"  {name:<12}{entry if isinstance(entry, str) else ', '.join(entry)}")
    return "\n".join([*lines, "", f"`{prefix} COMMAND --help` describes one."])


def _unknown(words: list[str], word: str, commands: dict[str, Any]) -> str:
    cure = suggestion(word, commands) or f"see `{' '.join(['headrace', *words])} --help`"
    return f"{' '.join([*words, word])!r} is not a command; {cure}"


def suggestion(word: str, commands: dict[str, Any], likeness: float = 0.6) -> str:
    """Empty if no command is near."""
    from difflib import get_close_matches

    groups = {name: entry for name, entry in commands.items() if isinstance(entry, dict)}
    # Leaving out the group, as in `attach` for `job attach`, is likelier than a misspelling.
    near = [f"{name} {word}" for name, group in groups.items() if word in group]
    near = near or get_close_matches(word, commands, n=1, cutoff=likeness)
    return f"did you mean {' or '.join(near)}?" if near else ""
