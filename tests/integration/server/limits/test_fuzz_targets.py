"""Every fuzz target passes on its seeds and on each input that once broke it. Needs no atheris."""

import random

import pytest

from fuzz.mutation import TreeMutator
from fuzz.targets import FINDINGS, TARGETS, known_inputs

INPUTS = [(name, label) for name in TARGETS for label in known_inputs(name)]


@pytest.mark.parametrize(("name", "label"), INPUTS)
def test_a_known_input(name, label):
    TARGETS[name](known_inputs(name)[label])


def test_every_finding_has_its_target():
    assert {folder.name for folder in FINDINGS.iterdir()} <= TARGETS.keys()


@pytest.mark.parametrize("name", TARGETS)
def test_the_mutator_makes_new_inputs_that_pass_too(name):
    seeds, chance = list(known_inputs(name).values()), random.Random(name)
    mutate = TreeMutator(seeds)
    inputs = {mutate(chance.choice(seeds), chance) for _ in range(30)}
    assert inputs - set(seeds)
    for data in sorted(inputs):
        TARGETS[name](data)
