import json
from pathlib import Path

from psij import Job, JobExecutor, JobSpec, JobState, ResourceSpecV1

executor = JobExecutor.get_instance("flux")
seen = {}
executor.set_job_status_callback(
    lambda job, status: seen.setdefault(job.id, []).append(str(status.state))
)


def submit(script, **options):
    job = Job(JobSpec(executable="/bin/sh", arguments=["-c", script], **options))
    executor.submit(job)
    return job


pair = ResourceSpecV1(process_count=2, cpu_cores_per_process=1)
good = submit("echo task $FLUX_TASK_RANK", stdout_path=Path("good.out").absolute(), resources=pair)
good.wait()
bad = submit("exit 3")
bad.wait()
endless = submit("sleep infinity")
endless.wait(target_states=[JobState.ACTIVE])
listed = executor.list()
executor.attach(attached := Job(), listed[0])
executor.cancel(endless)
report = {
    "ends": [str(job.wait().state) for job in (good, bad, endless, attached)],
    "states": seen[good.id],
    "exit code": bad.status.exit_code,
    "listed": listed,
}
print(json.dumps(report))
