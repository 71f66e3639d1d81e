"""The jobs of `srun --overlap`, which hold no cores."""

import pytest

from headrace import RefusedError

OVERLAP = {"attributes": {"overlap": True}}


@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative"])
def test_it_passes_a_full_queue_and_outlives_a_restart(simulated, policy):
    simulated.start("--test-size=2", config=f"[scheduler]\npolicy = '{policy}'")
    gate = simulated.gate()
    holder, waiting = (simulated.sh("sleep 999", nodes=2) for _ in range(2))
    job = simulated.sh(gate.wait, nodes=1, ntasks=1, requires="rank:1", **OVERLAP)
    job.wait_event("start")
    simulated.kill_manager()
    assert (job.resources().ncores, job.resources().ranks) == (0, "1")
    holder.cancel()
    waiting.wait_event("start")
    gate.open()
    assert job.wait().success and waiting.info().running


@pytest.mark.parametrize("size", [{"ntasks": 2}, {"nodes": 1}, {"nodes": 1, "ntasks": 1, "mem": 1}])
def test_it_asks_for_nothing_but_nodes_and_tasks(simulated, size):
    with pytest.raises(RefusedError, match="names only nodes and tasks"):
        simulated.start().sh("true", **size, **OVERLAP)
