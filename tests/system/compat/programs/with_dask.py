import json
import os
from operator import truediv

from dask.distributed import Client
from dask_jobqueue import SLURMCluster

options = {"cores": 1, "memory": "500MB", "walltime": "00:10:00", "nanny": False}
scheduler = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with SLURMCluster(**options, scheduler_options=scheduler) as cluster, Client(cluster) as client:
    cluster.scale(jobs=2)
    client.wait_for_workers(2)
    report = {
        "total": sum(client.gather(client.map(pow, [3, 4], [2, 2]))),
        "error": type(client.submit(truediv, 1, 0).exception()).__name__,
        "jobs": sorted(client.run(os.getenv, "SLURM_JOB_ID").values()),
    }
report["left"] = os.popen("squeue -h -t PD,R").read()  # closing the cluster has canceled them
print(json.dumps(report))
