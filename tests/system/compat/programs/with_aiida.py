import json
import os
import subprocess
from pathlib import Path

from aiida.common.datastructures import CodeRunMode
from aiida.schedulers.datastructures import JobTemplate, JobTemplateCodeInfo
from aiida.transports.plugins.local import LocalTransport
from aiida_flux_scheduler.flux import FluxScheduler

scheduler = FluxScheduler()


def submit(name, *command):
    template = JobTemplate()
    template.shebang, template.job_name = "#!/bin/bash", name
    template.sched_output_path, template.sched_error_path = f"{name}.out", f"{name}.err"
    template.max_wallclock_seconds = 600
    template.job_resource = scheduler.create_job_resource(
        num_machines=1, num_mpiprocs_per_machine=1
    )
    code = JobTemplateCodeInfo(cmdline_params=list(command), use_double_quotes=[False, False])
    template.codes_info, template.codes_run_mode = [code], CodeRunMode.SERIAL
    Path(f"{name}.sh").write_text(scheduler.get_submit_script(template))
    return scheduler.submit_from_script(os.getcwd(), f"{name}.sh")


def await_event(job, name):
    subprocess.run(["flux", "job", "wait-event", job, name], check=True)


def states(jobs):
    return {job.job_id: job.job_state.value for job in scheduler.get_jobs(jobs=jobs)}


with LocalTransport(use_login_shell=False) as transport:
    scheduler.set_transport(transport)
    jobs = [submit("good", "flux", "run", "echo", "hello"), submit("bad", "false")]
    for job in jobs:
        await_event(job, "clean")
    jobs.append(endless := submit("endless", "sleep", "infinity"))
    await_event(endless, "start")
    before = states(jobs)
    scheduler.kill(endless)
    await_event(endless, "clean")
    report = {"submitted": jobs, "before": before, "after": states(jobs)}
    report["jobspec"] = json.loads(scheduler.get_detailed_job_info(jobs[0])["stdout"])
print(json.dumps(report))
