import json
import os
import time
from pathlib import Path

import submitit


class Training:
    """Runs into its time limit once, and then goes on from its checkpoint."""

    def __call__(self, resumed=False):
        if not resumed:
            Path("training").touch()
            time.sleep(999)
        return [resumed, os.environ["SLURM_RESTART_COUNT"]]

    def checkpoint(self, *_):
        return submitit.helpers.DelayedSubmission(self, resumed=True)


def rank():
    return submitit.JobEnvironment().global_rank


def final_state(job):
    while not job.watcher.is_done(job.job_id, mode="force"):
        time.sleep(0.2)
    return job.state.split()[0]


executor = submitit.AutoExecutor("logs")
executor.update_parameters(timeout_min=10)
training = executor.submit(Training())
bad, endless = executor.submit(divmod, 1, 0), executor.submit(time.sleep, 999)
executor.update_parameters(slurm_array_parallelism=1)
array = executor.map_array(pow, [2, 3], [2, 2])
executor.update_parameters(tasks_per_node=2)
pair = executor.submit(rank)
endless.cancel()

# The warning comes 90 s before the limit. So as not to wait for it, bring the limit that near.
while not Path("training").exists():
    time.sleep(0.1)
os.system(f"scontrol update JobId={training.job_id} TimeLimit=1:30")

report = {
    "cluster": executor.cluster,
    "states": [final_state(job) for job in (training, bad, endless, *array, pair)],
    "training": training.result(),
    "error": "ZeroDivisionError" in str(bad.exception()),
    "array": {job.job_id: job.result() for job in array},
    "ranks": pair.results(),
}
print(json.dumps(report))
