"""Which GPUs a node has, and how a task is shown its own, for each maker."""

import pytest

from headrace.system import machine
from headrace.system.variables import GPU_VARIABLES

NAMES = {name.partition("_")[0]: name for name in GPU_VARIABLES}


@pytest.fixture
def node(tmp_path, monkeypatch):
    def set_variables(variables):
        for name in GPU_VARIABLES:
            monkeypatch.delenv(name, raising=False)
        for short, _, value in (word.partition("=") for word in variables.split()):
            monkeypatch.setenv(NAMES[short], value)

    def set_up(maker, variables):
        (tmp_path / "dri").mkdir(exist_ok=True)
        for index, minor in enumerate((0, 128, 129, 130) if maker == "amd" else ()):
            (tmp_path / str(index)).mkdir(exist_ok=True)
            (tmp_path / f"{index}/properties").write_text(f"drm_render_minor {minor}\nhive_id 0\n")
        for name in ("dri/renderD128", "dri/renderD129", *["nvidia0"] * (maker == "nvidia")):
            (tmp_path / name).touch()
        set_variables(variables)

    monkeypatch.setattr(machine, "_DEVICES", tmp_path)
    monkeypatch.setattr(machine, "_AMD_TOPOLOGY", tmp_path)
    for count in ("_count_amd_gpus", "_count_nvidia_gpus"):
        monkeypatch.setattr(machine, count, getattr(machine, count).__wrapped__)
    return set_up


def shown(gpus):
    variables = machine.gpu_variables(gpus)
    return " ".join(f"{short}={variables[n]}" for short, n in NAMES.items() if variables.get(n))


@pytest.mark.parametrize(
    ("maker", "variables", "found", "for_the_last"),
    [
        ("nvidia", "", "0", "CUDA=0"),
        ("nvidia", "CUDA=2,GPU-ab,-1,3", "2 GPU-ab", "CUDA=GPU-ab"),
        ("nvidia", "CUDA=2,3 ROCR=2,3 ZE=2,3", "2 3", "CUDA=3"),
        ("amd", "", "0 1", "ROCR=1 CUDA=0"),
        ("amd", "CUDA=2,3 ROCR=2,3 ZE=2,3", "2 3", "ROCR=3 CUDA=0"),
        ("amd", "ROCR=4,5,6 HIP=2,0", "6 4", "ROCR=4 CUDA=0"),
        ("amd", "CUDA=1", "1", "CUDA=1"),
        ("", "ROCR=2,GPU-ab", "2 GPU-ab", "ROCR=GPU-ab CUDA=0"),
        ("", "HIP=0,1", "0 1", "HIP=1 CUDA=1"),
        ("", "ZE=0.0,0.1", "0.0 0.1", "ZE=0.1 CUDA=-1"),
        ("", "CUDA=2,3 ROCR=2,3 ZE=2,3", "2 3", "ROCR=3 ZE=3 CUDA=3"),
    ],
)
def test_gpus_are_found_and_shown_by_their_makers_variable(
    node, maker, variables, found, for_the_last
):
    node(maker, variables)
    gpus = machine.find_gpus()
    assert gpus == found.split()
    assert shown(gpus[-1:]) == for_the_last
    for given in (gpus[-1:], gpus, []):  # an instance within the job finds just what it was given
        node(maker, variables)
        node(maker, shown(given))
        assert machine.find_gpus() == given
