"""Runs tasks: inside a job as a step, which is a job of its instance, and else as a job."""

import contextlib
import os
import shutil
from functools import partial

from headrace.cli.interactive.attachment import Attachment
from headrace.cli.interactive.terminal import window_size
from headrace.client.instance import Instance, connect, pool_of
from headrace.client.jobspec.process import os_text
from headrace.client.submission import submit_one
from headrace.compat.slurm.commands.allocation import entered
from headrace.compat.slurm.commands.main import complain
from headrace.compat.slurm.jobs import environment, values
from headrace.compat.slurm.jobs.cluster import turn_to_cluster
from headrace.compat.slurm.jobs.facts import find_ids
from headrace.compat.slurm.jobs.multi_prog import command_for
from headrace.compat.slurm.jobs.options import Given, combined, help_of, read_variables, read_words
from headrace.compat.slurm.jobs.patterns import as_written
from headrace.compat.slurm.jobs.request import Request
from headrace.compat.slurm.jobs.sizing import Allocation, size_step
from headrace.errors import FormatError, RefusedError, UnknownJobError
from headrace.formats import hostlist
from headrace.model.job.info import JobInfo
from headrace.model.job.outcome import describe_end
from headrace.system.variables import is_in_slurm_job

_warn = partial(complain, "srun", kind="warning")

# These place a job in the queue, where a step has no place of its own.
_OF_THE_JOB = ("partition", "account", "qos", "nice", "licenses")
_NOT_FOR_STEPS = ("dependency", "begin", "hold", "deadline")
# The job's variables for these describe all that it has, and not what each step is to take.
_NOT_INHERITED = ("mem", "mem-per-cpu", "mem-per-gpu", "gpus", "gpus-per-node", "job-name")
_GPU_OPTIONS = {"gpus", "gpus-per-node", "gres"}


class _Tasks(Attachment):
    def report_failure(self, info: JobInfo) -> None:
        end = describe_end(info.exception, info.waitstatus)
        if not info.exception and info.returncode:
            end = f"Exited with exit code {info.returncode}"
        complain("srun", f"{info.nodelist}: {end}" if info.nodelist else end)


def main(arguments: list[str]) -> int:
    typed, command = read_words("srun", arguments)
    if "help" in typed:
        print(help_of("srun", "COMMAND [ARGUMENTS]"))
        return 0
    if typed.get("mpi") == "list":
        print("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix")
        return 0
    if not command:
        raise FormatError("No command given to execute.")
    if ":" in command[1:]:
        _refuse_components(command)
    with contextlib.ExitStack() as stack:
        job, own = typed.get("jobid"), os.environ.get("SLURM_JOB_ID")
        if job and not (is_in_slurm_job(os.environ) and job == own):
            turn_to_cluster()
            cluster = stack.enter_context(connect())
            if len(ids := find_ids(pool_of(cluster), job)) != 1:
                raise UnknownJobError(f"Invalid job id specified: {job}")
            variables = stack.enter_context(entered(cluster, ids[0], wait=False))
            os.environ.clear()
            os.environ.update(variables)
        elif not own:  # as in Slurm, a script that unsets it has left its job
            turn_to_cluster()
        return _run(stack.enter_context(connect()), typed, command)


def _run(instance: Instance, typed: Given, command: list[str]) -> int:
    in_job = is_in_slurm_job(os.environ)
    if "external-launcher" in typed:
        typed["overlap"] = True
    request = _step(instance, typed) if in_job else _job(instance, typed)
    given = request.given
    variables = environment.exported(given, logs_in=False, in_step=in_job)
    if not in_job:
        variables = environment.with_commands(variables) | environment.of_submitter()
    variables |= environment.of_options({k: v for k, v in typed.items() if k != "export"})
    ranks = _choose_streams(request, variables if in_job else {})
    _set_up_tasks(request)
    request.options["name"] = request.options["name"] or os.path.basename(os_text(command[0]))
    request.facts["command"] = " ".join(map(os_text, command))
    if "multi-prog" in given:
        command = command_for(command[0], command[1:])
    elif "PATH" not in variables and "/" not in command[0]:
        command[0] = shutil.which(command[0]) or command[0]
    submission = request.submission([as_written(os_text(word)) for word in command], variables)
    try:
        job_id = submit_one(pool_of(instance), request.element(submission, None), _warn)
    except RefusedError as error:
        doing = "create step" if in_job else "allocate resources"
        raise RefusedError(f"Unable to {doing}: {error}") from None
    job = instance.job(job_id)
    return _Tasks(
        instance=instance,
        job=job,
        label="label" in given,
        label_width=len(str(job.info().ntasks - 1)),
        unbuffered="unbuffered" in given,
        feeds_input="input" not in request.options,
        stdin_ranks=ranks,
        owns_job=True,
    ).run()


def _job(instance: Instance, typed: Given) -> Request:
    """The variables of some other job around this one, as of a real Slurm's, are not options."""
    inherited = {} if "SLURM_JOB_ID" in os.environ else read_variables("srun", os.environ)
    return Request(combined(inherited, typed), _warn, pool_of(instance))


def _step(instance: Instance, typed: Given) -> Request:
    if refused := [name for name in _NOT_FOR_STEPS if name in typed]:
        raise FormatError(f"--{refused[0]} is for a job, and this is a step of one")
    inherited = read_variables("srun", os.environ)
    for name in (*_NOT_INHERITED, *(["gpus-per-task"] if _GPU_OPTIONS & typed.keys() else ())):
        inherited.pop(name, None)
    nodes = instance.nodes()  # a client may have removed the variables that list them
    if "relative" in typed:
        hosts = [node.host for node in nodes[typed["relative"] :]]
        if not hosts:
            raise FormatError(f"--relative: the job has no node {typed['relative']}")
        count = values.node_range(typed["nodes"])[0] if "nodes" in typed else typed.get("ntasks")
        typed["nodelist"] = hostlist.encode(hosts[:count])
    given = {k: v for k, v in combined(inherited, typed).items() if k not in _OF_THE_JOB}
    if "nodelist" in typed and "nodes" not in typed:
        given.pop("nodes", None)
    held = Allocation([node.ncores for node in nodes], min(node.ngpus for node in nodes))
    size = size_step(typed, given, held)
    request = Request(given, _warn, pool_of(instance), size)
    request.facts["step"] = True
    request.options["requeue"] = False
    if "overlap" in given:
        request.options["attributes"]["overlap"] = True
    return request


def _choose_streams(request: Request, known: dict[str, str]) -> str | None:
    """Returns the ranks that are fed, or None for all."""
    given, ranks = request.given, None
    for name in ("input", "output", "error"):
        if name == "input" and given.get(name, "").isdecimal():
            ranks = given.pop(name)
        elif given.get(name, "").lower() == "all":
            del given[name]
        elif given.get(name, "").isdecimal():
            raise FormatError(f"--{name} of one task is not offered; name a file, with %t")
    known = {name: value for name, value in known.items() if name != "SLURM_STEP_ID"}
    request.add_files(known, in_array="SLURM_ARRAY_JOB_ID" in known, is_script=False)
    request.options |= {"label_io": "label" in given, "unbuffered": "unbuffered" in given}
    if "pty" in given and os.isatty(0):
        request.shell["pty"], ranks = list(window_size()), "0"
    elif "pty" in given:
        _warn("Not using a pseudo-terminal, disregarding --pty option")
    return ranks


def _set_up_tasks(request: Request) -> None:
    given, shell = request.given, request.shell
    if "distribution" in given:
        request.options["taskmap"] = values.task_map(given["distribution"])
    if "cpu-bind" in given:
        shell["cpu-affinity"] = values.binding(given["cpu-bind"])
    if "gpu-bind" in given:
        shell["gpu-affinity"] = values.binding(given["gpu-bind"]).replace("off", "on")
    elif "gpus-per-task" in given:
        shell["gpu-affinity"] = "per-task"
    # Also for one task: with a step's variables, Open MPI will not start alone.
    mpi = given.get("mpi", "pmix").lower().partition("_")[0]
    shell["pmi"] = "off" if mpi == "none" else mpi
    if given.get("kill-on-bad-exit", "0") != "0":
        shell["exit-on-error"] = True
    if given.get("wait"):
        shell["exit-timeout"] = f"{given['wait']}s"


def _refuse_components(command: list[str]) -> None:
    following = command[command.index(":", 1) + 1 :]
    if following and following[0].startswith("-"):
        raise FormatError("heterogeneous steps, as with `:`, are not offered; see --multi-prog")
