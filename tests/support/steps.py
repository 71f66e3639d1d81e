"""What the workflow tests share."""

import json

from support.harness import event_names


def held(hr, script="true", **options):
    return hr.sh(script, urgency="hold", **options)


def release(*jobs):
    for job in jobs:
        job.set_urgency("default")


def submitted(hr, *arguments):
    """The `Job` that `headrace submit` makes."""
    return hr.instance.job(hr.submit(*arguments))


def from_file(hr, dependencies, script="true", *flags):
    """Submits a jobspec file that has these dependency objects."""
    jobspec = {
        "version": 1,
        "resources": [
            {"type": "slot", "label": "one", "count": 1, "with": [{"type": "core", "count": 1}]}
        ],
        "tasks": [{"command": ["sh", "-c", script], "slot": "one", "count": {"per_slot": 1}}],
        "attributes": {"system": {"duration": 0, "dependencies": dependencies}},
    }
    (hr.cwd / "job.json").write_text(json.dumps(jobspec))
    return hr.instance.job(hr("job", "submit", *flags, "job.json").stdout.strip())


def fates(*jobs):
    return [job.wait().fate for job in jobs]


def waiting(*jobs):
    return all(job.info().state == "DEPEND" for job in jobs)


def contexts(job, name):
    return [event.context for event in job.events() if event.name == name]


def once_each(job, *names):
    return all(event_names(job).count(name) == 1 for name in names)


def seq_of(hr, name):
    """For each job, the place in the journal of its event of that name."""
    return {entry.id: entry.seq for entry in hr.instance.journal() if entry.event.name == name}


def most_at_once(hr, jobs):
    ids, running, most = {job.id for job in jobs}, 0, 0
    for entry in hr.instance.journal():
        if entry.id in ids:
            running += {"alloc": 1, "finish": -1}.get(entry.event.name, 0)
            most = max(most, running)
    return most
