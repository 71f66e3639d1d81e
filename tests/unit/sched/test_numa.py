"""Within a node, a task gets cores and GPUs of one NUMA domain where it can."""

import pytest

from headrace.core.ledger import Node
from headrace.model.resources.numa import NumaMap
from headrace.model.resources.rset import whole_node

from support.model import FakeAgent

# The GPUs are numbered from the second domain, as on some real boards.
CROSSED = NumaMap(cores=(0, 0, 0, 0, 1, 1, 1, 1), gpus=(1, 1, 0, 0))


@pytest.fixture
def on_node(make_model):
    def make(numa=CROSSED):
        model, whole = make_model(nodes=0), whole_node(0, "node0", 8, len(numa.gpus))
        model.agents[0] = FakeAgent(model, Node(whole, "agent", (4, 4), numa=numa))
        model.connect(0)
        return model

    return make


def given(model, **size):
    (share,) = model.job(model.start(**size)).attempt.resources.nodes
    return share.cores, share.gpus


def test_cores_lie_beside_the_gpu(on_node):
    model = on_node()
    assert given(model, cores_per_task=3, gpus_per_task=1) == ((0, 1, 2), (2,))
    assert given(model, cores_per_task=2, gpus_per_task=1) == ((4, 5), (0,))
    assert given(model, cores_per_task=1, gpus_per_task=1) == ((3,), (3,))


def test_a_job_too_large_for_a_domain_has_each_task_in_one(on_node):
    assert given(on_node(), ntasks=2, cores_per_task=3, gpus_per_task=1) == (
        (0, 1, 2, 4, 5, 6),
        (0, 2),
    )


def test_a_task_that_no_domain_holds_starts_all_the_same(on_node):
    assert given(on_node(), cores_per_task=6, gpus_per_task=3) == ((0, 1, 2, 3, 4, 5), (0, 2, 3))


def test_a_job_without_gpus_leaves_the_cores_beside_them(on_node):
    model = on_node(CROSSED._replace(gpus=(0,)))
    assert given(model, ntasks=3) == ((4, 5, 6), ())
    assert given(model, cores_per_task=4, gpus_per_task=1) == ((0, 1, 2, 3), (0,))


def test_a_socket_s_gpu_is_its_own(on_node):
    assert given(on_node(), shape="slot/socket/[core=2;gpu]") == ((0, 1), (2,))


def test_the_domains_are_known_again_after_a_restart(on_node):
    model = on_node()
    model.step()
    model.restart()
    model.agents[0].linked = True
    model.face.nodes.connected(model.agents[0].node)
    assert given(model, gpus_per_task=1) == ((0,), (2,))
