import json
import os
import subprocess

from pysqa import QueueAdapter

queue = QueueAdapter(queue_type="flux")


def submit(name, command, **options):
    directory = os.path.abspath(name)
    return queue.submit_job(
        job_name=name, command=command, working_directory=directory, cores=1, **options
    )


def await_event(job, name):
    subprocess.run(["flux", "job", "wait-event", str(job), name], check=True)


good = submit("good", "flux run echo cores $CORES", run_time_max=600)
bad = submit("bad", "exit 3", dependency_list=[good])
await_event(bad, "clean")
endless = submit("endless", "sleep infinity")
await_event(endless, "start")
waiting = submit("waiting", "true", dependency_list=[endless])
jobs = [good, bad, endless, waiting]
before = queue.get_status_of_jobs(jobs)
for job in (waiting, endless):
    queue.delete_job(job)
    await_event(job, "clean")
table = queue.get_queue_status()
report = {
    "before": before,
    "after": queue.get_status_of_jobs(jobs),
    "names": sorted(table.jobname),
    "users": list(set(table.user)),
}
print(json.dumps(report))
