"""The task of a batch or alloc job, one on each node: NODE-AS-JSON [PROGRAM [ARGUMENT...]].

Task 0 leads the instance and runs the program in it. The others lend it their nodes.
"""

import json
import os
import sys

from headrace.client.instance import connect, pool_of
from headrace.client.nesting.leader import Leader
from headrace.client.nesting.stretching import member_name
from headrace.config.settings import PARENT_GROUP
from headrace.errors import HeadraceError
from headrace.formats.jobid import JobID
from headrace.protocol import requests
from headrace.system.daemon import become_watchdog
from headrace.system.variables import ID_PATH_VARIABLE, PARENTS_VARIABLE

_OF_THE_OUTER_JOB = (
    "FLUX_JOB_ID",
    "FLUX_JOB_SIZE",
    "FLUX_JOB_NNODES",
    "FLUX_TASK_",
    "HEADRACE_NODE",
)


def main() -> int:
    node, rank = json.loads(sys.argv[1]), int(os.environ["FLUX_TASK_RANK"])
    job_id, parent = JobID(node["job"]), connect()
    above = os.environ.get(PARENTS_VARIABLE, "")
    os.environ[PARENTS_VARIABLE] = f"{os.environ['HEADRACE_URI']} {above}".strip()
    os.environ["FLUX_ENCLOSING_ID"] = os.environ["FLUX_JOB_ID"]
    os.environ[ID_PATH_VARIABLE] = os.environ["FLUX_JOB_ID_PATH"]
    for name in [name for name in os.environ if name.startswith(_OF_THE_OUTER_JOB)]:
        del os.environ[name]
    if rank == 0:
        return Leader(parent, parent.job(job_id), node).run(sys.argv[2:])
    if nest := pool_of(parent).call(requests.FindNest(id=job_id, wait=True, ready=False))["nest"]:
        options = node["size"] | {"group": PARENT_GROUP, "rank": rank, "patient": True}
        options["member"] = member_name(rank)
        become_watchdog(json.dumps(nest["ticket"]).encode(), options)
    return 0


try:
    sys.exit(main())
except HeadraceError as error:
    sys.exit(f"headrace: {error}")
