"""A few small, valid inputs for each target, which between them use most of its syntax."""

import gzip
import json
from typing import Any

import msgspec

from headrace.config.settings import NodeConfig
from headrace.formats.tree import Tree
from headrace.model import orders
from headrace.model.jobspec.parts import split_jobspec
from headrace.model.jobspec.sizing import Size, size_job
from headrace.model.resources.layout import TaskGroup
from headrace.protocol import agent_messages as messages
from headrace.protocol.frames import frame


def _job(system: Tree | None = None, count: Tree | None = None, **size: Any) -> Tree:
    resources, task_count, _, slot = size_job(Size(**size))
    return {
        "version": 1,
        "resources": resources,
        "tasks": [{"command": ["app", "{{id}}"], "slot": slot, "count": count or task_count}],
        "attributes": {"system": {"duration": 600, "cwd": "/work", **(system or {})}},
    }


def submit_request(document: Tree, token: str = "abc") -> Tree:
    template, environment, command, *_ = split_jobspec(document)
    parts = {"environments": [environment], "templates": [[template, 0]]}
    jobs = [[0, command, None]]
    return {"op": "Submit", "token": token, **parts, "jobs": jobs, "urgency": 16, "flags": []}


def _on(scheme: str, value: str, **keys: Any) -> Tree:
    return {"scheme": scheme, "value": value, **keys}


# The jobs that a request finds: 1 and 2 run, and 3 waits.
POPULATION = [
    _job({"dag": "study", "dependencies": [_on("string", "mesh", type="out")]}),
    _job({"elastic": {"on-resize": "tasks"}}, ntasks=2),
    _job({"dag": "study", "dependencies": [_on("afterok", "1")]}),
]

_RULES = [
    {
        "trigger": "metric",
        "name": "failed",
        "above": 0,
        "action": "submit",
        "target": "a",
        "limit": 2,
    },
    {"trigger": "time", "value": "10s", "action": "grow:1", "target": "a", "cooldown": "1s"},
    {"trigger": "status", "name": "started", "value": "a", "action": "shrink:1", "target": "a"},
]
_OPTIONS = {
    "cpu-affinity": "map:0-1;0xc",
    "output": {"stdout": {"type": "file", "path": "out", "label": True}, "mode": "append"},
    "rlimit": {"nofile": 64},
    "exit-timeout": "30s",
    "signal": {"signum": 10, "timeleft": 60},
    "taskmap": {"scheme": "cyclic", "value": "2"},
    "per-resource": {"type": "core", "count": 1},
    "pty": [24, 80],
}
_CONSTRAINT = {
    "or": [{"properties": ["big"]}, {"not": [{"hostlist": ["node[0-1]"]}]}, {"ranks": ["0"]}]
}
_JOBSPECS = [
    *POPULATION,
    _job({"job": {"name": "n"}, "project": "p", "bank": "b", "environment": {"A": "1"}}, nodes=1),
    _job({"shell": {"options": _OPTIONS}, "constraints": _CONSTRAINT}, nodes=2, ntasks=3),
    _job(
        {"shell": {"options": {"instance": {"config": {"scheduler": {"policy": "fcfs"}}}}}},
        nodes="1-2",
    ),
    _job(
        {"files": {"f": {"mode": 420, "data": "aGk=", "encoding": "base64"}}},
        mem="1G",
        gpus_per_task=1,
    ),
    _job(
        {"retry": {"count": 2, "codes": "1-3", "delay": 1}, "on-output": ["/e+/=retry"]},
        resources={"license": 1},
    ),
    _job(
        {"elastic": {"malleable": True, "on-resize": "notify", "weight": 2, "grace": 5}},
        ntasks="1-8:2:*",
    ),
    _job({"preemptible-after": 0, "requeue": True, "or-resources": [_job(nodes=1)["resources"]]}),
    _job({"alternatives": [{"resources": _job(gpus_per_task=0.5)["resources"], "duration": 5}]}),
    _job(gpus_per_task=0.25, gpu_mem="1G"),
    _job(
        {
            "timing": {
                "start-at": 4e9,
                "start-by": 5e9,
                "finish-by": 6e9,
                "kill-at": 7e9,
                "if-late": "cancel",
            }
        }
    ),
    _job(
        {"rules": {"tasks": ["a"], "actions": _RULES}, "elastic": {"on-resize": "restart"}},
        ntasks="2+",
    ),
    _job({"rules": {"tasks": ["a"], "actions": _RULES, "gated": True, "until": 1.0}}),
    _job(
        {
            "dependencies": [
                _on("fluid", "1,2", when="any", exit="0-3"),
                _on("begin-time", "1"),
                _on("dag", "study"),
            ]
        }
    ),
    _job(
        {
            "dependencies": [_on("file", "a", type="inout", scope="global"), _on("singleton", "")],
            "job": {"name": "s"},
        }
    ),
    _job({"dependencies": [_on("string", "mesh", type="in", match="any")]}, {"total": 5}, ntasks=2),
    _job(None, {"per_resource": {"type": "socket", "count": 1}}, shape="node/socket=2/slot/core=2"),
    _job(shape="[node/[slot{task}/core;slot{b}/[core;gpu];memory{unit:GB}];slot{c}/node]"),
]

_FILTER = {
    "and": [
        {"states": ["active", 8], "userid": [0], "since": [0], "t_run": [">=1"]},
        {"or": [{"name": ["app"]}, {"glob": ["a[!b]*"]}, {"dag": ["study"]}, {"queue": ["q"]}]},
        {"not": [{"hostlist": ["node[1-2]"], "ranks": ["2"], "ids": [3], "results": ["failed"]}]},
    ]
}
_REQUESTS: dict[str, Tree] = {
    "Raise": {"id": 1, "type": "odd", "severity": 3, "note": "a note"},
    "SetUrgency": {"id": 3, "urgency": 20},
    "Memo": {"id": 1, "memo": {"stage": {"step": 1, "old": None}}},
    "Metrics": {"id": 2, "values": {"loss": 0.5}},
    "Kill": {"id": 1, "signal": 15},
    "Update": {
        "id": 3,
        "updates": {"attributes.system.duration": 9, "attributes.system.job.name": "x"},
    },
    "Grow": {"id": 2, "count": 1, "shape": "slot/core", "same_nodes": False, "by_itself": True},
    "Shrink": {"id": 2, "count": 1, "ranks": None, "by_itself": False},
    "CancelGrowth": {"id": 2},
    "ConfirmShrink": {"id": 2},
    "Requeue": {"id": 1, "note": "again"},
    "Suspend": {"id": 1, "note": "a while"},
    "Resume": {"id": 1},
    "Emit": {"id": 1, "symbol": "mesh"},
    "ClearSymbol": {"symbol": "file:///mesh", "is_global": False},
    "SendMessage": {"name": "go", "is_global": False},
    "ReadOutbox": {},
    "TakeAnswers": {"answers": {"message=go?scope=parent": [None, None]}},
    "AskParent": {"id": 1, "questions": {"q": [{"scheme": "afterany", "value": "9"}, "/"]}},
    "Deliver": {"id": 1, "promised": ["mesh"], "delivered": []},
    "Why": {"id": 3},
    "Document": {"id": 1, "key": "R", "base": True},
    "LocateOutput": {"id": 1, "follows": False},
    "Follow": {"id": 1, "cursors": {"main": 0, "exec": 0, "output": 0}, "tail_bytes": 9},
    "Watch": {"ids": [1, 3], "log": "main", "event": "start", "output": True, "wait": False},
    "Journal": {"after": 0, "horizon": None},
    "SortJobs": {
        "constraint": _FILTER,
        "limit": 2,
        "key": "runtime",
        "descending": True,
        "start": 1,
        "backwards": False,
    },
    "ListJobs": {"constraint": _FILTER, "limit": 2, "cursor": [0, -16.0, 1]},
    "GetJobs": {"ids": [1, 9]},
    "GetDetails": {"ids": [1, 9]},
    "FailedRoots": {"dag": None, "since": 0},
    "LastWords": {"attempts": [[1, 1], [9, 0]]},
    "Templates": {"ids": [1]},
    "Declared": {"ids": [3]},
    "LastJobs": {"limit": 2, "before": 3},
    "Usage": {"by": "dag", "since": 0},
    "Purge": {"ids": None, "age_limit": 0, "num_limit": 0, "dry_run": False},
    "CancelAll": {"userid": None, "statuses": ["pending"], "note": "all"},
    "SetUrgencies": {"urgency": 0, "userid": None, "dag": "study", "name": "x"},
    "UpdateJobs": {"updates": {"resources.mem": 1 << 20, "attributes.system.duration": "+1m"}},
    "DescribeShares": {},
    "CancelJobs": {"ids": [1], "note": "one"},
    "Rerun": {"ids": None, "dag": "study", "canceled": True, "dry_run": False}
    | {"downstream": True, "updates": {"resources.cores-per-task": 2}},
    "GetFileStamps": {"ids": [0]},
    "Reap": {"id": 1},
    "FindDag": {"name": "study"},
    "ListDags": {"before": 9, "limit": 1},
    "DagStatus": {"dag": 1, "causes": 1},
    "DagEvents": {"dag": 1, "span": [0, 9]},
    "CancelDag": {"dag": 1, "note": "whole"},
    "DrainNodes": {"targets": "node[0-1]", "reason": "fan", "mode": "new"},
    "UndrainNodes": {"targets": "0-1", "reason": "", "force": True},
    "SetQueues": {"names": None, "enabled": False, "started": False, "reason": "work"},
    "DescribeQueues": {"names": None},
    "Drain": {"queue": "q", "idle": True},
    "LoadPolicy": {"name": "fcfs"},
    "SetEnd": {"end": 4e9},
    "SignalAll": {"signal": 10},
    "Appetite": {"idle_seconds": 1},
    "FindNest": {"id": 1, "wait": False, "ready": True},
}

_YAML = """\
version: 1
resources:
  - &slot {type: slot, count: {min: 0x1, max: 1_0}, label: task, with: [{type: core, count: 1}]}
  - {<<: [*slot], label: !!str other}
tasks: [{command: [app, 010, 1e3, "a\\tb"], slot: task, count: {per_slot: !!int 1}}]
attributes:
  system: {duration: 1.5e2, environment: {A: no, B: ~}, requeue: !!bool false}
  user:
    text: |
      two
      lines
"""
_VERSION_2 = {
    "version": 2,
    "resources": [
        _job(ntasks="1-4")["resources"][0]
        | {"elastic": {"malleable": True, "on-resize": "tasks", "grace": "5s"}},
        *_job(shape="node/[slot{x}/core;slot{y}/core]")["resources"],
    ],
    "tasks": [
        {"name": "a", "initial": True, "command": ["a"], "slot": "task", "count": {"per_slot": 1}},
        {"name": "b", "group": "g", "command": ["b"], "slot": "x", "count": {"total": 1}},
    ],
    "attributes": {"system": {"job": {"name": "n"}}},
    "policies": {
        "duration": "1m",
        "deferred": {"type": "start", "period": "1s"},
        "deadline": {"start": "1h", "finish": "2h", "kill": "3h"},
        "actions": [*_RULES, {"trigger": "time", "value": 1, "action": "start", "target": "b"}],
    },
}
_CONFIG = """\
[node]
lost-after = "30s"
prolog = ["true"]
[scheduler]
aging = 60.5
queue-depth = 8
[resources]
properties = {big = "node[0-1]", all = "0-3"}
pools = {license = 4}
node-memory = "8G"
[provider]
listen = "localhost:9"
[queues.a]
requires = ["big"]
policy.limits = {duration = "1h", job-size.max.nnodes = 2}
[queues.b]
parent = "a"
[policy.jobspec.defaults.system]
queue = "a"
"""
_R = {
    "version": 1,
    "execution": {
        "R_lite": [{"rank": "0-1", "children": {"core": "0-3", "gpu": "0"}, "memory": 1024}],
        "nodelist": ["node[0-1]"],
        "starttime": 1.0,
        "expiration": 9.0,
        "nslots": 2,
        "properties": {"big": "1"},
        "pools": {"license": 1},
        "slots": [{"label": "a", "rank": 0, "count": 1, "core": "0", "gpu": ""}],
    },
}
_EVENTS: list[tuple[str, Tree]] = [
    ("submit", {"userid": 1, "urgency": 16, "flags": 0, "version": 1}),
    ("validate", {}),
    ("dependency-add", {"description": "x"}),
    ("dependency-remove", {"description": "x"}),
    ("depend", {}),
    ("priority", {"priority": 16}),
    ("jobspec-update", {"attributes.system.duration": 9}),
    ("alloc", {"R": _R}),
    ("start", {}),
    ("memo", {"a": {"b": 1}}),
    ("metric", {"loss": 1}),
    ("exception", {"type": "cancel", "severity": 0, "note": ""}),
    ("finish", {"status": 256}),
    ("release", {"ranks": "0-1", "final": True}),
    ("free", {}),
    ("clean", {}),
]
_EVENTLOG = [{"timestamp": n, "name": e, "context": c} for n, (e, c) in enumerate(_EVENTS, 1)]
_SWF = b"; MaxProcs: 8\n; Preemption: Double\n1 0 0 10 2 -1 -1 2 20 -1 1 3 1 1 1 1 -1 -1\n"
_LAUNCH = orders.Launch(1, 1, 1, "app", (0,), (), 0, 0, 1, [TaskGroup((0,))], 1, 0.0, 0)
_MESSAGES = [
    messages.Hello(2, 0, "node0", 9, "first", False, 4, 0, None),
    messages.Reports(1, [orders.Started(1, 1, 1.0), orders.Output(1, 1, 1.0, 0, 1, b"hi")]),
    messages.AtBarrier(1, 1, 0, 2, {"key": "value"}),
    messages.Relayed(1, b"bytes", 1000),
    messages.Welcome("first", 0, 5.0, NodeConfig(prolog=["true"], lost_after="9s"), 0, 0, False),
    messages.Orders(1, [messages.Run(_LAUNCH, b'["app"]', None, b"{}"), orders.Signal(1, 1, 15)]),
    messages.Dismiss("done"),
]
_PMI = (
    *("cmd=init pmi_version=1", "cmd=get_maxes", "cmd=put key=a value=b c", "cmd=get key=a"),
    *("cmd=barrier_in", "cmd=barrier_in", "cmd=get_appnum", "mcmd=spawn", "endcmd"),
    *("cmd=get_my_kvsname", "cmd=get_universe_size", "cmd=finalize", "cmd=abort exitcode=-3"),
)
_KEYS = dict.fromkeys(("manager_key", "public_key", "secret_key"), "0" * 40)

_SEEDS: dict[str, list[Any]] = {
    "idset": ["0", "[1-3,7,10-12]"],
    "hostlist": ["a,b1", "node[0-3,7]-ib,r2n[008-011]"],
    "count": [
        "4",
        "2+",
        "[2-64:2:^]",
        "1,3-5",
        {"min": 1, "max": 9, "operator": "*", "operand": 2},
    ],
    "duration": ["1.5e1h", "0x1.8p3ms", "1h 30 min", "1-02:03:04", "inf"],
    "jobid": [
        "ƒ2oLkTLb",
        "12345",
        "0x1f",
        "job.0000.0001.0002.0003",
        "reform-remote-galileo--heart-package-academy",
    ],
    "words": [
        "hold",
        "USR1@30s",
        "1.5 GiB",
        "map:0-1;0xc",
        'a.b={"c": [1]}',
        "pending,CD",
        "+10m",
        "{{id}}",
    ],
    "when": [
        "+10m",
        "@1800000000",
        "2030-06-21T08:00+01:00",
        "Fri 21st June 2030 at 8:30pm utc",
        "6/7/30",
        "tomorrow 9am",
        "in 2 days",
        "3 weeks ago",
    ],
    "requires": ["big,^old", "not (host:node[0-3] | rank:1-2) && -'ab' or properties:x"],
    "dependency": [
        "afterok:f2oLkTLb,12",
        "fluid:1?state=running",
        "file:///a%20b?type=in&when=notok;exit=1-3&match=any",
        "dag:a?when=any",
        "singleton",
    ],
    "shape": [
        'node=2-4{+x}/socket=2/slot{task}/[core=2;gpu;memory=4{unit:"GB"}]',
        "[slot=[1,3]/node;license=2]",
    ],
    "text": ["a\r\nb", "é\n".encode("utf-16"), b"\xef\xbb\xbf\xff", {"a": [1.5, None, "\udc80"]}],
    "yaml": [_YAML, "%YAML 1.2\n---\nversion: !!float .inf\n? a\n: 0o7\n"],
    "version2": [_VERSION_2],
    "script": [
        '#!/bin/sh\n# flux: -N2 --name=\'a b\' # why\n# flux: --x="""\n# flux: y\n'
        '# flux: """\nrun \\ \n',
        "#SBATCH -N 1-2 -n4 -c 2 --gres=gpu:a100:2 --mem=4G -t 1-2:30\n"
        "#SBATCH -a 1-9:2,20%3 -o %j.%a --exclusive",
        "#SBATCH --ntasks-per-node=2 --gpus-per-task 1 --mem-per-cpu=100 --time=90m -J 'a b'",
    ],
    "table": ['sep=;\nname;size\n"a;b";1,5\n', "A title\nsize\tx\n1\t2\n", "size\n1\n"],
    "config": [
        _CONFIG,
        {"config": {"history": {"max-age": "1d"}, "queues": {"a": {"hosts": "0"}}}, "test-size": 2},
    ],
    "eventlog": [_EVENTLOG, "\n".join(map(json.dumps, _EVENTLOG[:2]))],
    "rset": [_R],
    "swf": [_SWF, _SWF.partition(b"\n")[2], gzip.compress(_SWF, mtime=0)],
    "ticket": [{"host": "localhost", "port": 9, "anywhere": False, **_KEYS}],
    "pmi": ["\n".join(_PMI)],
    "frames": [b"\x02" + frame(b'{"op":"Stats"}', b"payload"), b"\xff" + frame(b"[" * 200)],
    "outline": [{"a": ['[\\",', {"}": [[], "\\"]}]}, "0"],
    "agent": [msgspec.msgpack.encode(message) for message in _MESSAGES],
    "request": [
        submit_request(_job()) | {"throttle": ["ab", 1], "flags": ["waitable"]},
        *({"op": op, **fields} for op, fields in _REQUESTS.items()),
    ],
    "jobspec": _JOBSPECS,
}


def _as_bytes(seed: Any) -> bytes:
    if isinstance(seed, bytes):
        return seed
    return (seed if isinstance(seed, str) else json.dumps(seed)).encode()


SEEDS = {name: list(map(_as_bytes, seeds)) for name, seeds in _SEEDS.items()}
