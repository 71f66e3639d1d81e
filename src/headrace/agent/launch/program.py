"""What the jobs of one template have in common, prepared once for all their launches."""

import json
import os

from headrace.agent.launch.inheritance import plan_inheritance
from headrace.agent.node import Node
from headrace.formats.text import to_bytes
from headrace.formats.tree import Tree, get_path
from headrace.model.jobspec.dependencies import read_plan
from headrace.model.jobspec.elasticity import RIGID
from headrace.model.jobspec.inherited import read_inherited
from headrace.model.jobspec.output_limit import read_output_limit
from headrace.model.jobspec.reactions import read_output_rules
from headrace.model.jobspec.shell_options import read_files, read_limit_signal, read_warning
from headrace.model.jobspec.streams import descriptor_named, file_of, read_output_streams
from headrace.model.jobspec.tags import has_ascii_ids
from headrace.system.variables import pointed_at


class Program:
    def __init__(self, jobspec: Tree, node: Node) -> None:
        system = jobspec["attributes"].get("system", {})
        options = get_path(system, "shell.options", {})
        self.cwd: str = system.get("cwd") or os.path.expanduser("~")
        self.directory = to_bytes(os.path.join("/", self.cwd))

        tasks = jobspec["tasks"]
        self.later_commands: list[list[str]] = [task["command"] for task in tasks[1:]]
        self.environments = [self._environment(system, task, node.uri) for task in tasks]
        self.expanded_variables: dict[str, str | None] = options.get("env-expand", {})
        self.ascii_ids = has_ascii_ids(jobspec, system.get("environment"))

        self.cpu_affinity: str = options.get("cpu-affinity", "on")
        self.gpu_affinity: str = options.get("gpu-affinity", "on")
        inherited = read_inherited(system.get("inherited", {}))
        asked = options.get("rlimit-everywhere", ())
        inherited = inherited._replace(rlimits=tuple(set(inherited.rlimits).difference(asked)))
        self.inheritance = plan_inheritance(options.get("rlimit", {}), inherited, node.is_lent)
        self.tmpdir = _variables(system, tasks[0]).get("TMPDIR")
        self.files = read_files(system.get("files", {}))
        plan = read_plan(system.get("dependencies", []), system.get("cwd"))
        self.made_files = plan.made_files
        # `rerun --stale` compares a DAG's files with what its jobs found and left.
        self.stamped_inputs = plan.needed_files if "dag" in system else []
        self.stamped_outputs = plan.made_files if "dag" in system else []
        self.matchers = [rule.matcher() for rule in read_output_rules(system.get("on-output", []))]
        self.instance: Tree | None = options.get("instance")
        # For an `Executor`'s call: the settings of the interpreter that it can be forked from.
        self.interpreter = json.dumps(options["interpreter"]) if "interpreter" in options else ""
        self.has_task: bool = (self.instance or {}).get("program", True)  # `alloc --bg` has none
        self.malleable = bool(get_path(system, "elastic.malleable"))
        # Such a job counts on failing when it has too little, or it would overfill its node.
        self.is_held_to_memory = "mem" in system.get("auto", ()) or "mem" in system.get("retry", ())
        self.is_on_end = get_path(system, "job.name") == "on-end" and "on-end" in jobspec[
            "attributes"
        ].get("user", {})
        # Whether anything besides the first command may hold tags, such as {{node.cores}}.
        self.has_templates = bool(self.expanded_variables or self.later_commands) or (
            self.instance is not None
        )
        self.exit_on_error = bool(options.get("exit-on-error"))
        self.reports_first_exit = options.get("exit-timeout", "none") != "none"
        self.grace: float = get_path(system, "elastic.grace", RIGID.grace)
        self.warning = read_warning(options)
        self.warns_only: str | None = get_path(
            options, "signal.only"
        )  # a batch script, or its jobs
        self.limit_signal = read_limit_signal(options)
        independent = self.instance is not None or get_path(system, "elastic.on-resize") == "tasks"
        self._pmi: str | None = "off" if independent else options.get("pmi")
        self.torch: str | None = options.get("torch", "off" if independent else None)
        self.window = (24, 80) if options.get("pty") == 1 else tuple(options.get("pty", ()))
        self.verbose = bool(options.get("verbose"))

        self.stdin_path = file_of(get_path(options, "input.stdin", {}))
        if descriptor_named(self.stdin_path) == 0:
            self.stdin_path = None
        self.output_paths, self.captured_as, self.labelled = read_output_streams(options)
        self.output_limit = read_output_limit(options)
        self.truncate = get_path(options, "output.mode") != "append"
        self.makes_folders = bool(get_path(options, "output.make-folders"))

    def speaks_pmi(self, tasks: int) -> bool:
        """A single task needs none, and gets it only by asking."""
        return self._pmi != "off" if self._pmi else tasks > 1

    def _environment(self, system: Tree, task: Tree, uri: str) -> dict[bytes, bytes]:
        variables = pointed_at(uri, _variables(system, task))
        if "PWD" in variables:
            variables["PWD"] = self.cwd
        return {to_bytes(name): to_bytes(value) for name, value in variables.items()}


def _variables(system: Tree, task: Tree) -> dict[str, str]:
    variables = system.get("environment", {}) | get_path(task, "attributes.environment", {})
    return {name: value for name, value in variables.items() if value is not None}
