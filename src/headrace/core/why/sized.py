"""What `why` says of a request that is not the submitted one: what it is, and where it is from."""

from headrace.core.job import Job
from headrace.core.template import Template
from headrace.formats import duration
from headrace.formats.sizes import encode_size
from headrace.formats.text import listed, plural
from headrace.model.job.events import Sized
from headrace.model.job.suggestions import LEAST_RUNS, OOM, TIMEOUT
from headrace.model.jobspec.updates import DURATION_PATH, MEM_PATH
from headrace.model.resources.amount import GPUS

_FLAGS = {MEM_PATH: "--mem=auto", DURATION_PATH: "-t auto"}
_PATH_OF_FAILURE = {OOM: MEM_PATH, TIMEOUT: DURATION_PATH}


def describe_size(job: Job) -> str:
    size, phrases = job.proposal or job.sized, []
    if size and job.auto:
        phrases += _chosen(job, size)
    if job.template.submitted:
        phrases += _changed(job, job.template.submitted)
    if job.template.retry.time_factor and job.attempt and DURATION_PATH not in job.auto:
        submitted = (job.template.submitted or job.template).duration
        if 0 < submitted < job.duration:
            limits = duration.encode(job.duration), duration.encode(submitted)
            phrases.append("its time limit is {}, and was submitted as {}".format(*limits))
    return "".join(f"; {phrase}" for phrase in phrases)


def _chosen(job: Job, size: Sized) -> list[str]:
    amounts = {
        MEM_PATH: encode_size(size.mem or 0),
        DURATION_PATH: duration.encode(size.duration) if size.duration else "no limit",
    }
    raised, phrases = size.raised or (), []
    first = [path for path in job.auto if path not in raised]
    if MEM_PATH in first and job.shape.exclusive:
        first.remove(MEM_PATH)
        phrases.append(f"--mem=auto gives it {amounts[MEM_PATH]}, since it takes whole nodes")
    if first:
        verb = "for now, {} would choose" if job.proposal else "{} chose"
        text = verb.format(" and ".join(_FLAGS[path] for path in first))
        text += " " + " and ".join(amounts[path] for path in first)
        if size.runs:
            phrases.append(f"{text} from {plural(size.runs, 'ended job')} named {job.name}")
        else:
            few = f"fewer than {LEAST_RUNS} jobs named {job.name}"
            phrases.append(f"{text}, generously, since {few} had shown what they need")
    for path in (path for path in job.auto if path in raised):
        phrases.append(f"{_FLAGS[path]} raised it to {amounts[path]} after it ran out")
    path_at_fault = _PATH_OF_FAILURE.get(job.fatal.type, "") if job.fatal else ""
    if path_at_fault in job.auto and not (job.current.outcome.larger or job.has_piped_input):
        phrases.append(f"{_FLAGS[path_at_fault]} could give it no more")
    return phrases


def _changed(job: Job, submitted: Template) -> list[str]:
    def amounts(template: Template) -> list[str]:
        shape = template.shape
        slot, memory = shape.slots[0], 0 if MEM_PATH in job.auto else shape.memory
        gpus = GPUS.exactly(slot.amount_with_share())
        return [
            f"{encode_size(memory)} of memory" if memory else "no memory",
            plural(slot.cores, "core"),
            plural(gpus, "GPU") if isinstance(gpus, int) else f"{gpus:g} of a GPU",
        ]

    pairs = zip(amounts(job.template), amounts(submitted), strict=True)
    if not (changes := [(now, before) for now, before in pairs if now != before]):
        return []
    now, before = map(listed, zip(*changes, strict=True))
    return [f"each slot has {now}, and was submitted with {before}"]
