"""Makes this node of a batch or alloc job a node of the job's own instance: NODE-AS-JSON.

On the first node it leads the instance. On the others it lends the node to that.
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
from headrace.system.variables import within_instance


def main() -> int:
    node, rank = json.loads(sys.argv[1]), int(os.environ["FLUX_TASK_RANK"])
    job_id, parent = JobID(node["job"]), connect()
    variables = within_instance(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    if rank == 0:
        Leader(parent, parent.job(job_id), node).run()
        return 0
    if nest := pool_of(parent).call(requests.FindNest(id=job_id, wait=True, ready=False))["nest"]:
        options = node["size"] | {"group": PARENT_GROUP, "rank": rank, "patient": True}
        options["member"] = member_name(rank)
        become_watchdog(json.dumps(nest["ticket"]).encode(), options)
    return 0


try:
    sys.exit(main())
except HeadraceError as error:
    sys.exit(f"headrace: {error}")
