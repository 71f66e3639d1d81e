"""Racks and NUMA domains on a real instance."""

from support.harness import sorted_lines

RACKS = """
[resources.groups]
rack = { r1 = "node[0-1]", r2 = "node[2-3]" }
"""
WHERE = "sh", "-c", "echo $HEADRACE_NODE_RANK $HEADRACE_NODE_RACK"


def test_jobs_are_placed_by_racks_and_know_theirs(hr):
    hr.start("--test-size=4", "--test-cores=1", config=RACKS)
    assert sorted_lines(hr("run", "-N2", "--spread=rack", *WHERE)) == ["0 r1", "2 r2"]
    listed = hr("resource", "list", "-s", "all", "-no", "{groups} {nodelist}")
    assert sorted_lines(listed) == ["rack=r1 node[0-1]", "rack=r2 node[2-3]"]
    assert "fullest fit is rack r1 with 2 of the 3" in hr.refusal("run", "-N3", "--same=rack", "id")
    nested = hr("alloc", "-N4", "headrace", "run", "--shape=rack=2/slot/node", *WHERE)
    assert sorted_lines(nested) == ["0 r1", "2 r2"]

    holder = hr.instance.submit(["sleep", "999"], nodes=2, spread="rack")
    holder.wait_event("start")
    job = hr.instance.submit(WHERE, nodes=2, same="rack")
    why = hr.json("why", "--json", str(job.id))
    assert why["reason"] == "groups" and "rack r1 with 1 of the 2 nodes" in why["why"]
    hr.kill_manager()
    holder.cancel()
    assert job.wait().success and len({line[2:] for line in job.output().splitlines()}) == 1
    assert hr.json("simulate", "--history", "--check", "--json")["jobs"] == 4


def test_a_task_s_gpu_is_in_the_domain_of_its_cores(hr):
    hr.start("--test-size=1", "--test-cores=8", "--test-gpus=4", "--test-sockets=2")
    size = {"ntasks": 2, "cores_per_task": 3, "gpus_per_task": 1}
    job = hr.instance.submit(["echo", "{{node.cores}} {{node.gpus}}"], **size)
    assert job.wait().success
    assert set(job.output().splitlines()) == {"0-2,4-6 0,2"}
