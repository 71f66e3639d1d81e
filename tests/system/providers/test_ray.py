"""Against a real Ray cluster of several nodes, which runs in a network namespace of its own."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from support.harness import await_lines
from support.hosts import needs

pytestmark = [
    needs("ip", "nsenter", root=True),
    pytest.mark.skipif(not find_spec("ray"), reason="this needs Ray"),
]

# Evaluates a line at a time, so that the cluster is driven from within its namespace.
CLUSTER = """
import json, ray, sys
from ray.cluster_utils import Cluster
small = {"object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small})
nodes = [cluster.add_node(num_cpus=2, **small), cluster.add_node(num_cpus=3, num_gpus=1, **small)]
ray.init(cluster.address, log_to_driver=False)
def requested():
    from ray.experimental.internal_kv import _internal_kv_get
    bundles = json.loads(_internal_kv_get(b"autoscaler_resource_request") or "[]")
    return [sorted(bundle.items()) for bundle in bundles]
for line in sys.stdin:
    print("=", eval(line), flush=True)
ray.shutdown()
cluster.shutdown()
"""


@pytest.fixture
def ask(hosts, hr):
    hr.env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    hr.env["RAY_enable_autoscaler_v2"] = "0"  # the first keeps requests where the test reads them
    command, pipe = [*hosts.on(0), sys.executable, "-c", CLUSTER], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=hr.env) as cluster:

        def ask(expression):
            print(expression, file=cluster.stdin, flush=True)
            return next(line for line in cluster.stdout if line.startswith("= "))[2:].strip()

        yield ask
        hr("shutdown")


def test_agents_follow_rays_nodes_and_hold_what_they_use(hr, hosts, ask):
    config = (
        f"[provider]\naddress = '{ask('cluster.address')}'\nlisten = '127.0.0.1'\npoll = '0.5s'"
    )
    hr.start(
        "--provider=ray", config=config + "\ncores-per-node = 2\nidle-after = 2", prefix=hosts.on(0)
    )
    assert sorted((node.ncores, node.ngpus) for node in hr.instance.nodes()) == [(2, 0), (2, 1)]
    while ask("ray.available_resources().get('CPU')") != "1.0":
        pass
    assert hr("run", "-g1", "printenv", "CUDA_VISIBLE_DEVICES").stdout == "0\n"

    wide = hr.sh("echo up; sleep 999", nodes=3)
    assert "on nodes that the instance does not have now" in wide.why()
    while "[('CPU', 1)]" not in (requested := ask("requested()")):
        pass
    assert "[('CPU', 3), ('GPU', 1)]" in requested  # a node that is there, whole
    ask("nodes.append(cluster.add_node(num_cpus=1, **small))")
    await_lines(wide, 3)
    while ask("requested()") != "[]":
        pass
    hr.kill_manager()
    hr("uptime", prefix=hosts.on(0))
    assert wide.info().running

    ask("cluster.remove_node(nodes[0])")
    wide.wait_event("requeue")
    wide.cancel()
    assert hr.sh("true", nodes=2).wait().success
    while ask("ray.available_resources().get('CPU')") != "2.0":  # the ordered node is let go
        pass
    assert [node.ncores for node in hr.instance.nodes()] == [2]
    assert hr.sh("true", nodes=2).wait().success
    hr("shutdown")
    while ask("ray.available_resources().get('CPU')") != "4.0":
        pass


def test_a_cluster_that_is_not_there_is_named(hr, hosts):
    environment = {"RAY_TMPDIR": str(hr.root), "RAY_USAGE_STATS_ENABLED": "0"}
    refusal = hr.refusal("start", "--provider=ray", "true", prefix=hosts.on(0), env=environment)
    assert "cannot use Ray: Could not find any running Ray instance" in refusal
