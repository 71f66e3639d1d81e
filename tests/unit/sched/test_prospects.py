"""An instance that can grow refuses only what its largest size could not run."""

import math

import pytest

from headrace.core.ledger import Node
from headrace.core.queue.demand import nodes_wanted
from headrace.errors import RefusedError
from headrace.model.resources.rset import whole_node


def let_grow(model):
    model.core.scheduler.expect(grows=True, outlasts_nodes=True, longest_seconds=math.inf)
    model.core.registry.expect_at_most(3)


def test_the_first_node_shows_what_can_never_fit_even_after_a_restart(make_model):
    model = make_model(nodes=0)
    let_grow(model)
    model.core.nodes.connected(Node(whole_node(0, "node0", 4, 2, 2**30), "agent", group="first"))
    model.step()
    model.restart()
    let_grow(model)

    model.submit(ntasks=6, gpus_per_task=1)
    assert nodes_wanted(model.core, model.now) == 3
    with pytest.raises(RefusedError, match="7 GPUs, and the instance has 6 at its largest"):
        model.submit(ntasks=7, gpus_per_task=1)

    model.core.registry.forget_sample()
    model.submit(ntasks=7, gpus_per_task=1)
