"""Which provider is asked for how many nodes, and what none of them could run."""

import pytest

from headrace.core.ledger import Node, Step
from headrace.core.nodes.providers import ProviderStatus
from headrace.errors import RefusedError
from headrace.model.resources.requirement import parse_query
from headrace.model.resources.rset import whole_node
from headrace.sched.offer import Offer

from support.fake_agent import FakeAgent

GIB = 2**30
CPU = Offer("cpu", 4, 1, longest_seconds=3600, counts=(4, 0, 8 * GIB))
GPU = Offer("gpu", 2, 1, longest_seconds=600, counts=(4, 2, 8 * GIB))
BIG = Offer("big", 3, 1, longest_seconds=7200, counts=(8, 0, 64 * GIB))


class Site:
    def __init__(self, model, offers):
        self.model, self._offers = model, offers
        self.declare()

    def declare(self):
        self.model.face.nodes.expect(grows=True, outlasts_nodes=True)
        self.model.face.nodes.declare_offers(self._offers)

    def submit(self, copies=1, requires=None, seconds=0, **size):
        system = {"duration": seconds, "constraints": parse_query(requires) if requires else {}}
        ids = self.model.submit_many(copies, system=system, **size)
        self.model.settle()
        return ids[0]

    def bring(self, group, cores=4, gpus=0):
        rank = len(self.model.agents)
        node = Node(whole_node(rank, f"node{rank}", cores, gpus, 8 * GIB), "agent", group=group)
        self.model.agents[rank] = FakeAgent(self.model, node)
        self.model.connect(rank)
        self.model.settle()

    def status(self, name, **status):
        self.model.face.nodes.set_provider_status(name, ProviderStatus(**status))

    @property
    def demand(self):
        demand = self.model.face.nodes.demand(self.model.now)
        return {name: wanted.nodes for name, wanted in demand.items() if wanted.nodes}


@pytest.fixture
def make_site(make_model):
    return lambda *offers, **config: Site(make_model(nodes=0, **config), offers)


@pytest.mark.parametrize(
    ("job", "demand"),
    [
        ({"copies": 5}, {"cpu": 2}),
        ({"copies": 3, "cores_per_task": 3}, {"cpu": 3}),
        ({"copies": 3, "gpus_per_task": 1}, {"gpu": 2}),
        ({"copies": 4, "gpus_per_task": 0.5}, {"gpu": 1}),
        ({"copies": 3, "gpus_per_task": 0.7}, {"gpu": 2}),
        ({"copies": 25}, {"cpu": 4, "big": 2}),
        ({"copies": 999}, {"cpu": 4, "big": 3}),
        ({"cores_per_task": 6}, {"big": 1}),
        ({"seconds": 5000}, {"big": 1}),
        ({"nodes": 3, "ntasks": 3}, {"cpu": 3}),
        ({"copies": 2, "nodes": 3}, {"cpu": 4}),
        ({"ntasks": 20}, {"big": 3}),
        ({"requires": "gpu"}, {"gpu": 1}),
        ({"requires": "not cpu"}, {"big": 1}),
        ({"requires": "big or ssd"}, {"big": 1}),
    ],
)
def test_each_provider_is_asked_only_for_what_the_jobs_can_use_there(make_site, job, demand):
    site = make_site(GPU, CPU, BIG)
    site.submit(**job)
    assert site.demand == demand


def test_memory_counts(make_site):
    site = make_site(CPU, BIG)
    site.submit(3, mem="4G")
    site.submit(mem="20G")
    assert site.demand == {"cpu": 2, "big": 1}


def test_a_queues_requirement_counts(make_site):
    site = make_site(CPU, BIG, queues={"wide": {"requires": ["big"]}})
    site.model.submit(system={"queue": "wide"})
    site.model.settle()
    assert site.demand == {"big": 1}


def test_a_stalled_provider_keeps_its_share_and_the_next_is_asked_too(make_site):
    site = make_site(GPU, CPU, BIG)
    site.submit(8)
    site.status("cpu", stalled=True)
    assert site.demand == {"cpu": 2, "big": 1}
    site.status("big", stalled=True)
    assert site.demand == {"cpu": 2, "big": 1}
    for name in ("cpu", "big"):
        site.status(name, stalled=True, problem="sbatch failed")
    assert site.demand == {"cpu": 2, "big": 1, "gpu": 2}
    site.bring("big/7", cores=8)
    assert site.demand == {}


def test_nodes_that_are_there_count_against_the_cap_and_if_idle_against_the_demand(make_site):
    site = make_site(CPU, BIG)
    site.bring("cpu/1")
    site.submit(nodes=3)
    assert site.demand == {"cpu": 2}
    site = make_site(CPU, BIG)
    for key in "123":
        site.bring(f"cpu/{key}")
    site.submit(12 + 4 + 8)
    assert site.demand == {"cpu": 1, "big": 1}


def test_providers_that_are_not_described_are_tried_with_one_node_each(make_site):
    site = make_site(Offer("a", 9, 1), Offer("b", 9, 1))
    site.submit(6, gpus_per_task=1)
    assert site.demand == {"a": 1}
    site.bring("a/1")
    assert site.demand == {"b": 1}
    site.bring("b/1", gpus=2)
    assert site.demand == {"b": 2}
    assert [site.model.face.nodes.describe(r)["properties"] for r in (0, 1)] == [["a"], ["b"]]


def test_a_job_for_a_host_that_is_there_orders_no_nodes_elsewhere(make_site):
    site = make_site(CPU, Offer("here", 1))
    site.bring("here/local", cores=1)
    site.submit(3, requires="host:node0")
    assert site.demand == {}


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (
            {"gpus_per_task": 1, "seconds": 1000},
            "no provider could run it: with cpu, it needs 1 GPU on one node, and no node has more "
            "than 0 at its largest; with gpu, it needs 16.*, and an allocation lasts 10m",
        ),
        ({"nodes": 5}, "with cpu, it needs 5 nodes, and the instance has 4 at its largest"),
        ({"requires": "cpu gpu"}, "it requires cpu,gpu, which no node has"),
    ],
)
def test_what_no_provider_could_run_is_refused(make_site, job, words):
    with pytest.raises(RefusedError, match=words):
        make_site(CPU, GPU).submit(**job)


def test_a_property_that_turns_out_to_be_nowhere_ends_the_job(make_site):
    site = make_site(CPU, GPU)
    job = site.submit(requires="a100")
    assert site.demand == {"gpu": 1}
    site.bring("gpu/1", gpus=2)
    assert job not in site.model.core.jobs and site.demand == {}


def test_nodes_without_gpus_are_ordered_only_for_properties_of_the_configuration(make_site):
    site = make_site(CPU, resources={"properties": {"ssd": "node7"}})
    with pytest.raises(RefusedError, match="it requires sdd, which no node has"):
        site.submit(requires="sdd")
    site.submit(requires="ssd")
    assert site.demand == {"cpu": 1}


def test_the_first_node_shows_what_can_never_fit_even_after_a_restart(make_site):
    site = make_site(Offer("", 3, 1))
    site.bring("first", gpus=2)
    site.model.face.nodes.remove(0)
    site.model.step()
    site.model.restart()
    site.declare()

    site.submit(ntasks=6, gpus_per_task=1)
    assert site.demand == {"": 3}
    with pytest.raises(RefusedError, match="7 GPUs, and the instance has 6 at its largest"):
        site.submit(ntasks=7, gpus_per_task=1)
    site.model.face.nodes.forget_sample()
    site.submit(ntasks=7, gpus_per_task=1)


def test_the_sample_of_version_0_1_is_that_of_the_unnamed_provider(make_site):
    site = make_site(Offer("", 3, 1))
    site.model.store.commit(Step(metadata={"sample": {"size": [4, 0, GIB]}}))
    site.model.restart()
    site.declare()
    site.submit(5)
    assert site.demand == {"": 2}


def test_a_job_too_wide_for_any_provider_is_dealt_to_several_only_with_span(make_model):
    site = Site(make_model(nodes=0), [CPU, BIG])
    with pytest.raises(RefusedError, match="--span lets it be split"):
        site.submit(nodes=6)
    with pytest.raises(RefusedError, match="no provider could run it"):
        site.model.submit(nodes=8, system={"placement": {"span": True}})
    job = site.model.start(nodes=6, ntasks=6, system={"placement": {"span": True}})
    assert site.demand == {"cpu": 4, "big": 2}
    for group in ("cpu/1",) * 4 + ("big/1",):
        site.bring(group)
    assert site.demand == {"big": 1}
    site.bring("big/2")
    assert (site.model.running(), site.demand) == ([job], {})


def test_idle_nodes_of_two_providers_do_not_make_up_one_job(make_model):
    site = Site(make_model(nodes=0), [CPU, BIG])
    for group in ("cpu/1", "cpu/1", "big/1", "big/1"):
        site.bring(group)
    site.submit(nodes=4)
    assert (site.model.running(), site.demand) == ([], {"cpu": 2})


def test_a_shape_of_two_providers_asks_each_for_its_share(make_model):
    site = Site(make_model(nodes=0), [CPU, BIG])
    with pytest.raises(RefusedError, match="it needs 3 providers"):
        site.submit(shape="provider=3/slot/node")
    site.submit(shape="provider=2/slot=2/node")
    assert site.demand == {"cpu": 2, "big": 2}


def test_idle_nodes_in_other_racks_do_not_count(make_model):
    racks = {"rack": {"r0": "node[0,2]", "r1": "node[1,3]"}}
    site, same = Site(make_model(nodes=0, resources={"groups": racks}), [CPU]), {"same": ["rack"]}
    with pytest.raises(RefusedError, match="it needs 1 rack of 3 nodes"):
        site.model.submit(nodes=3, system={"placement": same})
    site.bring("cpu/1")
    site.bring("cpu/2")
    site.model.start(nodes=2, system={"placement": same})
    assert site.demand == {"cpu": 1}


def test_a_few_slots_in_two_racks_get_nodes_until_there_are_two_racks(make_model):
    racks = {"rack": {"r0": "node[0-1]", "r1": "node[2-3]"}}
    site = Site(make_model(nodes=0, resources={"groups": racks}), [CPU])
    job = site.submit(shape="rack=2/slot/core")
    for wanted in (2, 1, 1):
        assert site.demand == {"cpu": wanted}
        site.bring("cpu/1")
    assert site.model.running() == [job]


def test_a_split_job_gets_nodes_with_gpus_only_if_the_others_cannot_do(make_model):
    site, span = Site(make_model(nodes=0), [GPU, CPU, BIG]), {"placement": {"span": True}}
    site.model.start(nodes=6, system=span)
    assert site.demand == {"cpu": 4, "big": 2}
    site.status("big", stalled=True)
    assert site.demand == {"cpu": 4, "big": 2, "gpu": 2}


def test_a_job_too_wide_for_all_providers_together_is_told_so(make_model):
    site = Site(make_model(nodes=0), [CPU, BIG])
    with pytest.raises(RefusedError, match="has 3 at its largest; nor could they share it"):
        site.model.start(nodes=8, system={"placement": {"span": True}})


def test_whole_nodes_past_a_users_limit_are_not_ordered_again_and_again(make_site):
    limited = {"rules": {"limits": {"per-user": {"ncores": 7}}}}
    site = make_site(Offer("a", 4, 1), **limited)
    wide = site.submit(nodes=2, exclusive=True)
    needs = {"dependencies": [{"scheme": "afterany", "value": str(wide)}]}
    after = site.model.submit(nodes=2, exclusive=True, system=needs)
    site.bring("a/1")
    site.model.face.nodes.remove(0)
    site.model.settle()
    assert not {wide, after} & site.model.core.jobs.keys() and site.demand == {}
    with pytest.raises(RefusedError, match="may have 7 cores at once, and the job needs 8"):
        site.submit(nodes=2, exclusive=True)
