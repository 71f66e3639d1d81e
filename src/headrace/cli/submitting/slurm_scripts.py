"""A Slurm script under `batch`: its `#SBATCH` lines are options, which the flags override."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from headrace.cli.console import Args, warn
from headrace.cli.submitting.copies import Planned, Planner
from headrace.client.submission import Submission
from headrace.compat.slurm.jobs import environment, values
from headrace.compat.slurm.jobs.directives import Directives, read_sbatch
from headrace.compat.slurm.jobs.options import Given, combined
from headrace.compat.slurm.jobs.request import Request
from headrace.compat.slurm.jobs.sizing import Size
from headrace.formats import idset
from headrace.formats.tree import Tree

# The flags that take the place of one of Slurm's options, since its other counts depend on them.
_COUNTS = {"ntasks": "ntasks", "cores_per_task": "cpus-per-task", "nodes": "nodes"}
_TASK_OPTIONS = {"ntasks", "cpus-per-task", "ntasks-per-node", "ntasks-per-gpu"}


def slurm_directives(script: str) -> Directives | None:
    """A script with no `#SBATCH` line is Slurm's too if it needs the job's id."""
    needs_id = re.search(r"\$\{?SLURM_(JOB_?ID|ARRAY_JOB_ID)", script)
    return read_sbatch(script) or (Directives({}, []) if needs_id else None)


class SlurmScript(Planner):
    """Changes `args` to match the script, where they do not say otherwise."""

    def __init__(
        self, args: Args, written: Given, translate: Callable[[Args, dict[str, Any]], Submission]
    ) -> None:
        given = combined(written, _take_counts(args))
        self._request = request = Request(given, warn, size=_own_size(args, given))
        if "array" in given and args.cc is None and args.bcc is None:
            indexes, throttle = values.array(given["array"])
            args.cc = ",".join(f"{r[0]}-{r[-1]}" if r[1:] else str(r[0]) for r in indexes)
            args.throttle = args.throttle or throttle
        if args.urgency is None:
            args.urgency = str(request.urgency)
        args.wait |= "wait" in given
        if "nodes" in given and not given.keys() & _TASK_OPTIONS and "ntasks" in request.options:
            # As with `batch -N`, nodes alone are whole nodes.
            del request.options["ntasks"]
        request.add_files({}, in_array=args.cc is not None, is_script=True)
        variables = environment.with_commands(environment.exported(given, logs_in=True))
        variables |= environment.of_submitter() | environment.of_options(given)
        if args.cc is not None and (indexes := idset.parse_ranges(args.cc)):
            variables |= environment.of_array(indexes)
            request.facts["last-index"] = indexes[-1][-1]
        self.defaults = request.options | {"env": variables}
        super().__init__(lambda flags: translate(flags, self.defaults))

    def copies(self, args: Args, row: Tree | None = None) -> Iterator[Planned]:
        for submission, logs, event in super().copies(args, row):
            yield Planned(self._request.element(submission, submission.parts.copy), logs, event)


def _take_counts(args: Args) -> Given:
    taken = Given()
    for dest, name in _COUNTS.items():
        if re.fullmatch("[1-9][0-9]{0,8}", text := getattr(args, dest) or ""):
            taken[name] = text if name == "nodes" else int(text)
            setattr(args, dest, None)
    return taken


def _own_size(args: Args, given: Given) -> Size | None:
    """A size that Slurm's options cannot say replaces the script's."""
    if not (args.resources_shape or args.nodes or args.ntasks):
        return None
    cores = {"cores_per_task": given.get("cpus-per-task")}
    return Size({} if args.resources_shape else cores, None)
