"""What a user is told, or spared, around batch jobs and nodes."""

import time


def test_a_batch_script_is_told_how_to_name_its_job(hr):
    script = "headrace job timeleft self; headrace --parent job timeleft self"
    job = hr("batch", "--wrap", script).stdout.strip()
    assert f"output goes to flux-{job}.out" in hr("job", "attach", job).stderr
    refusal, answer = (hr.cwd / f"flux-{job}.out").read_text().splitlines()
    assert "`headrace --parent`" in refusal and answer == "4294967295"


def test_what_a_job_will_hold_is_not_made_up(hr):
    job = hr.sh("sleep 999")
    job.wait_event("start")
    assert hr.json("job", "resources", "--json", "--at=+1h", job.id)["timestamp"] <= time.time()
    job.cancel()
    job.wait()
    assert hr.json("job", "resources", "--json", "--at=+1h", job.id)["ncores"] == 0


def test_nodes_are_drained_by_a_list_of_ranks_or_hosts(hr):
    hr.start("--test-size=3", "--test-cores=1")
    hr.instance.drain_nodes([2, 1])
    hr.instance.undrain_nodes(["node2"])
    assert [node.drained for node in hr.instance.nodes()] == [False, True, False]
