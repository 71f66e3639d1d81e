"""GPUs that are not NVIDIA's, as far as their variables show."""

from support.harness import kill_and_wait


def test_amd_gpus_pass_through_a_nested_instance(hr):
    gpus = {"ROCR_VISIBLE_DEVICES": "4,5,6"}
    hr.start(env=gpus)
    inner = "headrace", "run", "-g1", "printenv", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
    assert hr("alloc", "-n1", "-g2", *inner, env=gpus).stdout.split() == ["4", "0"]
    assert hr("run", "printenv", "ROCR_VISIBLE_DEVICES", env=gpus).stdout == "-1\n"


def test_a_manager_revived_by_a_job_keeps_the_gpus_of_any_maker(hr):
    hr.start(env={"ZE_AFFINITY_MASK": "0.0,0.1"})
    hr("run", "true")
    agent = hr.agent_pid()
    hr.kill_manager()
    kill_and_wait(agent)
    shown = hr("run", "-g2", "printenv", "ZE_AFFINITY_MASK", env={"ZE_AFFINITY_MASK": "-1"})
    assert shown.stdout == "0.0,0.1\n"
