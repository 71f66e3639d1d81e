"""Reading what `scontrol show topology` prints."""

from headrace.providers.slurm.topology import parse_topology


def test_each_height_of_a_tree_is_a_level():
    text = """\
SwitchName=s0 Level=0 LinkSpeed=1 Nodes=tux[0-3,9]
SwitchName=s1 Level=0 LinkSpeed=1 Nodes=tux[4-7]
SwitchName=spare Level=0 LinkSpeed=1 Nodes=(null)
SwitchName=top Level=1 LinkSpeed=1 Nodes=tux[0-7,9] Switches=s[0-1]
"""
    assert parse_topology(text) == {
        "switch": {"s0": "tux[0-3,9]", "s1": "tux[4-7]"},
        "switch1": {"top": "tux[0-7,9]"},
    }


def test_blocks_are_a_level_and_other_lines_are_passed_over():
    text = "CLUSTER: far\nBlockName=b1 BlockIndex=0 Nodes=n[1-4] BlockSize=4\n"
    assert parse_topology(text) == {"block": {"b1": "n[1-4]"}}
    assert parse_topology("No topology information available\n") == {}
