import json
import os
import subprocess

import flux.job
from executorlib import FluxJobExecutor


def job_id():
    return os.environ["FLUX_JOB_ID"]


def depth():
    return flux.Flux().attr_get("instance-level")


def cancel_own_job():
    subprocess.run("flux cancel $FLUX_JOB_ID && sleep infinity", shell=True)


report = {}
with flux.job.FluxExecutor() as jobs:
    with FluxJobExecutor(flux_executor=jobs, pmi_mode="pmi1") as executor:
        report["total"] = executor.submit(sum, [executor.submit(pow, 3, 2), 16]).result()
        report["error"] = type(executor.submit(divmod, 1, 0).exception()).__name__
    with FluxJobExecutor(flux_executor=jobs, flux_executor_nesting=True) as executor:
        report["depth"] = executor.submit(depth).result()
    with FluxJobExecutor(flux_executor=jobs, block_allocation=True, max_workers=1) as executor:
        report["workers"] = len({executor.submit(job_id).result() for _ in range(3)})
    with FluxJobExecutor(flux_executor=jobs) as executor:
        report["canceled"] = type(executor.submit(cancel_own_job).exception()).__name__
try:
    FluxJobExecutor(block_allocation=True, max_workers=3)
except ValueError as error:
    report["too many"] = str(error)
listed = sorted(flux.job.JobList(flux.Flux()).jobs(), key=lambda job: job.id)
report["jobs"] = [job.status_abbrev for job in listed]
print(json.dumps(report))
