"""A trace on a machine of racks."""

from headrace.config.settings import SchedulerConfig
from headrace.sim.racks import keep_jobs_in_one_rack, put_in_racks
from headrace.sim.simulation import Simulation
from headrace.sim.swf import read_swf

JOBS = [(100, 3), (100, 3), (10, 2), (10, 6)]  # seconds and cores, on two racks of four cores
TRACE = "".join(
    f"{number} 0 -1 {seconds} {cores} -1 -1 {cores} {seconds} -1 1 1 1 1 1 1 -1 -1\n"
    for number, (seconds, cores) in enumerate(JOBS, 1)
)


def starts(same):
    workload = read_swf(TRACE.encode(), 8, 2)
    put_in_racks(workload, 2)
    if same:
        keep_jobs_in_one_rack(workload, 2)
    simulation = Simulation(workload, SchedulerConfig(), {}, check=True)
    simulation.run()
    return [run.start - workload.epoch for run in simulation.runs]


def test_a_job_waits_for_one_rack_unless_none_could_hold_it():
    assert starts(same=False) == [0, 0, 0, 100]
    assert starts(same=True) == [0, 0, 100, 100]
