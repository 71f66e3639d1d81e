import os
import time
from pathlib import Path

import hydra
import submitit

submitit.Job._results_timeout_s = 1  # for which it hopes for the result of a canceled job


@hydra.main(version_base=None)
def trial(config):
    Path(f"trial-{config.x}").write_text(os.environ.get("SLURM_ARRAY_TASK_ID", ""))
    if config.x == "endless":
        Path("id").write_text(os.environ["SLURM_JOB_ID"])
        Path("id").rename("endless-job")
        time.sleep(999)
    if config.x == "bad":
        raise ValueError("no luck")


trial()
