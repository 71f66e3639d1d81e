"""Shows and changes jobs, partitions and nodes."""

import base64
import os
import sys
import time
from collections.abc import Callable
from functools import partial

from headrace.client.instance import Instance, connect, pool_of
from headrace.compat.slurm.commands.main import VERSION, complain
from headrace.compat.slurm.commands.queries import records, selection
from headrace.compat.slurm.commands.queries.arguments import CLUSTER, Parser
from headrace.compat.slurm.commands.queries.columns import cell
from headrace.compat.slurm.commands.queries.partitions import AVAILABILITY, partitions_of
from headrace.compat.slurm.commands.queries.rows import Row, fold_arrays
from headrace.compat.slurm.jobs import values
from headrace.errors import FormatError, RefusedError, UnknownJobError
from headrace.formats import hostlist, idset
from headrace.formats.tree import get_path
from headrace.model.job.slurm_variables import DEFAULT_PARTITION
from headrace.model.job.urgency import HOLD
from headrace.protocol import requests
from headrace.system.users import username

_SUBJECTS = ["jobs", "jobid", "partitions", "partitionname", "nodes", "nodename", "config"]
_SUBJECTS += ["hostnames", "hostlist", "hostlistsorted"]
_JOB_KEYS = {"jobname": "name", "name": "name", "partition": "queue", "account": "bank"}
_UPDATABLE = ("TimeLimit", "JobName", "Name", "Partition", "Account", "Comment", "Nice")


def main(arguments: list[str]) -> int:
    parser = Parser("scontrol", __doc__)
    parser.add_argument("command", help=f"show, update, write, ping, {', '.join(_ACTIONS)}")
    parser.add_argument("words", nargs="*", help="such as job 12, or JobId=12 TimeLimit=+30")
    parser.add_argument("-h", action="help", help="show this")
    parser.flag("-o --oneliner", "a line for each record")
    parser.flag("-a --all -d --details", "the same, since nothing is held back")
    options = parser.read(arguments)
    command, words = options.command.lower(), options.words
    if command == "show":
        return _show(words, options.oneliner)
    if command not in ("update", "write", "ping", *_ACTIONS):
        parser.error(f"{options.command!r} is not offered")
    with connect() as instance:
        if command == "ping":
            print(f"Slurmctld(primary) at {os.uname().nodename} is UP")
            return 0
        if command == "update":
            return _update(instance, words)
        if command == "write":
            return _write(instance, words)
        return _for_each(instance, words, _ACTIONS[command])


def _show(words: list[str], on_one_line: bool) -> int:
    word, *names = "=".join(words[:2]).split("=", 1) + words[2:]
    if len(names) > 1:
        raise FormatError("too many arguments for keyword:show")
    name = names[0] if names else ""
    subject = next((each for each in _SUBJECTS if word and each.startswith(word.lower())), None)
    if not subject:
        raise FormatError(
            f"show {word}: job, partition, node, config, hostnames and hostlist are offered"
        )
    if subject.startswith("host"):
        _show_hosts(subject, name or os.environ.get("SLURM_JOB_NODELIST", ""))
        return 0
    with connect() as instance:
        if subject == "config":
            _show_config(instance)
            return 0
        for record in _records(instance, subject, name):
            lines = (
                " ".join(f"{k}={'(null)' if v in (None, '') else cell(v)}" for k, v in line.items())
                for line in record
            )
            print(" ".join(lines) if on_one_line else "\n   ".join(lines) + "\n")
    return 0


def _records(instance: Instance, subject: str, name: str) -> list[records.Record]:
    pool = pool_of(instance)
    if subject.startswith("job"):
        since = time.time() - selection.KEPT_SECONDS
        rows = selection.named(pool, name) if name else selection.listed(pool, since, None)
        if name and not rows:
            raise UnknownJobError("Invalid job id specified")
        if not rows:
            print("No jobs in the system")
        return list(map(records.of_job, fold_arrays(sorted(rows, key=lambda r: r.order))))
    if subject.startswith("node"):
        hosts = hostlist.parse(name) if name else []
        found = [records.of_node(n) for n in instance.nodes() if not name or n.host in hosts]
    else:
        found = [records.of_partition(p) for p in partitions_of(instance) if name in ("", p.name)]
    if name and not found:
        raise RefusedError(f"{'Node' if subject[0] == 'n' else 'Partition'} {name} not found")
    return found


def _show_hosts(subject: str, text: str) -> None:
    if not text:
        raise FormatError("host list is empty; give one, or run this in a job")
    if text.startswith("/"):
        with open(text) as file:
            text = ",".join(file.read().split())
    hosts = hostlist.parse(",".join(text.split()))
    if subject == "hostlistsorted":
        hosts.sort(key=lambda host: (host.rstrip("0123456789"), len(host), host))
    print("\n".join(hosts) if subject == "hostnames" else hostlist.encode(hosts))


def _show_config(instance: Instance) -> None:
    about = instance.uptime()
    settings = {
        "ClusterName": CLUSTER,
        "MaxArraySize": idset.MAX_EXPANDED,
        "MinJobAge": f"{selection.KEPT_SECONDS} sec",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CORE_MEMORY",
        "SlurmUser": f"{username(about['owner'])}({about['owner']})",
        "SLURM_VERSION": VERSION,
        "StateSaveLocation": about["state_dir"],
    }
    print(time.strftime("Configuration data as of %Y-%m-%dT%H:%M:%S"))
    print("\n".join(f"{key:<23} = {value}" for key, value in settings.items()))


def _write(instance: Instance, words: list[str]) -> int:
    if len(words) not in (2, 3) or words[0].lower() != "batch_script":
        raise FormatError("only `write batch_script ID [FILE]` is offered")
    if not (rows := selection.named(pool_of(instance), words[1])):
        raise UnknownJobError("Invalid job id specified")
    file = get_path(rows[0].handle.jobspec(), "attributes.system.files.script")
    if file is None:
        raise RefusedError(f"job {words[1]} has no batch script")
    data = file["data"]
    script = base64.b64decode(data) if file.get("encoding") == "base64" else data.encode()
    path = words[2] if words[2:] else f"slurm-{words[1]}.sh"
    if path == "-":
        sys.stdout.buffer.write(script)
    else:
        with open(path, "wb") as out:
            out.write(script)
        print(f"batch script for job {words[1]} written to {path}")
    return 0


def _for_each(instance: Instance, words: list[str], act: Callable[[Row], object]) -> int:
    """One job's refusal does not spare the others. An array's ended jobs are passed over."""
    if not (ids := [each for word in words for each in selection.id_list(word)]):
        raise FormatError("No job identification provided")
    status = 0
    for text in ids:
        key, _, value = text.rpartition("=")
        if key.lower() in ("name", "jobname"):
            rows = [r for r in selection.listed(pool_of(instance), None, None) if r.name == value]
        else:
            rows = selection.named(pool_of(instance), value)
        problems = [] if rows else [f"Invalid job id specified for job {value}"]
        for row in [row for row in rows if not row.info.result] or rows:
            try:
                act(row)
            except RefusedError as error:
                problems.append(f"job {row.id}: {error}")
        for problem in problems:
            complain("scontrol", problem)
        status |= bool(problems)
    return status


def _hold(row: Row) -> None:
    if not (row.info.running and row.indexes):  # holding an array stops the rest from starting
        row.handle.set_urgency(HOLD)


def _release(row: Row) -> None:
    if row.info.urgency == HOLD or row.info.result:
        row.handle.set_urgency(values.urgency(row.nice))


def _requeue(row: Row) -> None:
    if row.asked("no-requeue"):
        raise RefusedError("it was submitted with --no-requeue")
    if row.info.result:
        request = requests.Rerun(ids=[row.info.id], dag=None, canceled=False, dry_run=False)
        row.pool.call_once(request)
    elif not (row.is_pending and row.indexes):
        row.handle.requeue("by scontrol")


_ACTIONS: dict[str, Callable[[Row], object]] = {
    "hold": _hold,
    "uhold": _hold,
    "release": _release,
    "requeue": _requeue,
    "suspend": lambda row: row.handle.suspend("by scontrol"),
    "resume": lambda row: row.handle.resume(),
}


def _update(instance: Instance, words: list[str]) -> int:
    if words[:1] and words[0].lower() in ("job", "jobid", "node", "nodename") and words[1:]:
        words = ["=".join(words[:2]), *words[2:]]
    words = [f"nice={values.nice(True)}" if word.lower() == "nice" else word for word in words]
    if loose := [word for word in words if "=" not in word]:
        raise FormatError(f"Invalid input: {loose[0]}; write KEY=VALUE")
    pairs = (word.split("=", 1) for word in words)
    # As in TimeLimit+=30, which is TimeLimit=+30.
    changes = {k.lower().rstrip("+-"): k[len(k.rstrip("+-")) :] + value for k, value in pairs}
    if job := changes.pop("jobid", None) or changes.pop("job", None):
        _offered(changes, *_UPDATABLE)
        return _for_each(instance, [job], partial(_update_job, changes))
    state = changes.get("state", "").lower()
    if hosts := changes.pop("nodename", None) or changes.pop("node", None):
        _offered(changes, "State", "Reason")
        if state not in ("drain", "resume", "undrain", "idle"):
            raise FormatError("a node's State may be set to DRAIN or RESUME")
        if state == "drain":
            instance.drain_nodes(hosts, changes.get("reason", ""))
        else:
            instance.undrain_nodes(hosts)
    elif name := changes.pop("partitionname", None):
        _offered(changes, "State")
        if not (flags := [key for key, word in AVAILABILITY.items() if word == state]):
            raise FormatError("a partition's State may be set to UP, DOWN, DRAIN or INACTIVE")
        is_unnamed = name == DEFAULT_PARTITION and not instance.queues()[0].name
        enabled, started = flags[0]
        names = [] if is_unnamed else [name]
        instance.set_queues(*names, enabled=enabled, started=started, reason="by scontrol")
    else:
        raise FormatError("update needs JobId=, NodeName= or PartitionName=")
    return 0


def _offered(changes: dict[str, str], *keys: str) -> None:
    if others := changes.keys() - set(map(str.lower, keys)):
        raise FormatError(f"{min(others)} cannot be updated; these can: {', '.join(keys)}")
    if not changes:
        raise FormatError(f"No changes specified; these can be updated: {', '.join(keys)}")


def _update_job(changes: dict[str, str], row: Row) -> None:
    updates: dict[str, object] = {_JOB_KEYS[k]: v for k, v in changes.items() if k in _JOB_KEYS}
    if updates.get("queue") == row.partition:
        del updates["queue"]
    if (limit := changes.get("timelimit")) is not None:
        sign = limit[0] if limit.startswith(("+", "-")) and limit != "-1" else ""
        updates["duration"] = f"{sign}{values.time_limit(limit.removeprefix(sign))}s"
    nice = values.integer(changes["nice"]) if "nice" in changes else None
    if updates:
        row.handle.update(**updates)
    if nice is not None:
        if row.is_pending and row.info.urgency != HOLD:
            row.handle.set_urgency(values.urgency(nice))
        row.handle.add_memo({"nice": nice})
    if "comment" in changes:
        row.handle.add_memo({"comment": changes["comment"]})
