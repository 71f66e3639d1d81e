"""From Slurm's options to Headrace's, and so to a jobspec."""

import os
import time
from collections.abc import Callable
from typing import Any, cast

from headrace.client.jobspec.building import build_template
from headrace.client.jobspec.options import JobOptions
from headrace.client.jobspec.process import Limits, os_text, working_directory
from headrace.client.link.address import Address
from headrace.client.link.pool import ConnectionPool
from headrace.client.submission import Submission
from headrace.compat.slurm.jobs import environment, values
from headrace.compat.slurm.jobs.dependencies import Dependencies
from headrace.compat.slurm.jobs.options import Given, unheeded
from headrace.compat.slurm.jobs.patterns import template_of
from headrace.compat.slurm.jobs.sizing import Size, gpu_models, size_job
from headrace.errors import FormatError
from headrace.formats import hostlist
from headrace.formats.rlimits import PROPAGATED_RLIMITS, RLIMIT_NAMES
from headrace.formats.tree import Tree, merged
from headrace.model.job.slurm_variables import DEFAULT_PARTITION
from headrace.model.job.urgency import HOLD
from headrace.model.jobspec.parts import JobspecParts
from headrace.protocol import requests
from headrace.system.limits import soft_limits

_DISK = ("tmp", "tmpspace", "lscratch")  # what sites call local scratch space in --gres
_NOT_STORED = ("wrap", "export")  # they are in the script and the environment


class Request:
    """One job or array, as `options` for Headrace. Callers add what is their command's own."""

    def __init__(
        self,
        given: Given,
        warn: Callable[[str], None],
        pool: ConnectionPool | None = None,  # it connects only if it must
        size: Size | None = None,
    ) -> None:
        self.given = given
        self._pool = pool or ConnectionPool(Address())
        self.size = size or size_job(given, self._cores_of_a_node)
        self._dependencies = Dependencies(given.get("dependency", ""), self._pool)
        self.facts: Tree = {k: v for k, v in given.items() if k not in _NOT_STORED}
        self.facts |= {"submit-dir": working_directory(), "submit-host": os.uname().nodename}
        self.shell: Tree = {"env-expand": dict(environment.OF_A_TASK), "limit-signal": "TERM"}
        self.options: dict[str, Any] = {
            **self.size.options,
            **self._labels(),
            **self._times(),
            "requires": self._requirements(),
            "resources": self._pools(warn),
            "dependencies": self._dependencies.uris,
            "rlimits": self._limits(),
            "options": self.shell,
            "attributes": {"slurm": self.facts},
        }
        if given.get("open-mode", "t")[0].lower() == "a":
            self.shell["output.mode"] = "append"
        if "signal" in given:
            for_script, number, seconds = values.warning(given["signal"])
            self.shell["signal"] = {"signum": number, "timeleft": seconds}
            self.shell["signal"]["only"] = "script" if for_script else "jobs"
        for warning in unheeded(given):
            warn(warning)

    @property
    def urgency(self) -> int:
        if "hold" in self.given:
            return HOLD
        return values.urgency(values.nice(self.given.get("nice", 0)))

    def add_files(self, known: dict[str, str], in_array: bool, is_script: bool) -> None:
        for name in {"input", "output", "error"} & self.given.keys():
            path = os.devnull if self.given[name].lower() == "none" else self.given[name]
            self.options[name] = template_of(os_text(path), known, in_array, is_script)
            # submitit makes an array's folders only after sbatch has answered.
            if name != "input" and os.path.dirname(path) not in ("", "/dev"):
                self.shell["output.make-folders"] = True

    def submission(
        self, command: list[str], variables: dict[str, str], **system: Any
    ) -> Submission:
        template = build_template(cast(JobOptions, self.options))
        if self.size.tasks:
            template["tasks"][0]["count"] = {"total": self.size.tasks}
        template["attributes"]["system"] = merged(template["attributes"]["system"], system)
        return Submission(JobspecParts(template, variables, command), self.urgency)

    def element(self, submission: Submission, index: int | None) -> Submission:
        """One job of the array, or with None the only job."""
        parts = submission.parts._replace(copy=index)
        if own := list(self._dependencies.of_element(index)):
            shared = parts.template["attributes"]["system"].get("dependencies", [])
            more = {"attributes": {"system": {"dependencies": [*shared, *own]}}}
            parts = parts._replace(template=merged(parts.template, more))
        return submission._replace(parts=parts)

    def _cores_of_a_node(self) -> int:
        """Of the largest. It is 0 while a provider has yet to bring one."""
        nodes = self._pool.call(requests.DescribeResources())["nodes"]
        return max((node["ncores"] for node in nodes), default=0)

    def _labels(self) -> dict[str, Any]:
        given, queue = self.given, self.given.get("partition")
        if queue and "," in queue:  # any of them will do
            known = self._pool.call(requests.DescribeQueues(names=None))["queues"]
            names = [name for name in queue.split(",") if any(q["name"] == name for q in known)]
            queue = (names or queue.split(","))[0]
        if queue == DEFAULT_PARTITION:
            known = self._pool.call(requests.DescribeQueues(names=None))["queues"]
            queue = queue if any(each["name"] == queue for each in known) else None
        return {
            "name": os_text(given["job-name"]) if given.get("job-name") else None,
            "queue": queue or None,
            "bank": given.get("account") or None,
            "cwd": given.get("chdir"),
            "requeue": False if "no-requeue" in given else given.get("requeue"),
        }

    def _times(self) -> dict[str, Any]:
        given = self.given
        limit = given.get("time") or given.get("time-min")
        return {
            "time_limit": values.time_limit(limit) if limit else None,
            "begin_time": values.moment(given["begin"]) if "begin" in given else None,
            "finish_by": values.moment(given["deadline"]) if "deadline" in given else None,
            "start_by": time.time() + given["immediate"] if "immediate" in given else None,
        }

    def _requirements(self) -> list[str] | None:
        queries = gpu_models(self.given)
        if self.given.get("constraint"):
            queries.append(values.constraint(self.given["constraint"]))
        for name, operator in (("nodelist", ""), ("exclude", "not ")):
            if hosts := self.given.get(name):
                queries.append(f"{operator}host:{hostlist.encode(hostlist.parse(hosts))}")
        return queries or None

    def _pools(self, warn: Callable[[str], None]) -> dict[str, int]:
        pools = values.licenses(self.given["licenses"]) if "licenses" in self.given else {}
        for name, (units, _) in values.gres(self.given.get("gres", "none")).items():
            if name in _DISK:
                warn(f"--gres={name} has no effect here: disk space is not reserved")
            elif name != "gpu" and units:
                pools[name] = units * self.size.nodes
        return pools

    def _limits(self) -> Limits | None:
        names = self.given.get("propagate", True)
        if names is True or names.upper() == "ALL":
            return None
        wanted = set(names.lower().split(",")) - {"none"}
        if unknown := wanted.difference(RLIMIT_NAMES, PROPAGATED_RLIMITS):
            raise FormatError(f"--propagate: {min(unknown).upper()!r} is not a limit")
        limits = Limits(soft_limits(tuple(sorted(wanted))))
        limits.asked = wanted
        return limits
