"""Fair share: the factors, the usage behind them, and the order that follows."""

import math
import random

import pytest

from headrace.config.settings import parse_config
from headrace.core.queue.reasons import Reasons
from headrace.core.users.account import Account
from headrace.core.users.fair_tree import Bank, factors, ranked
from headrace.errors import FormatError, RefusedError
from headrace.model.job.states import SCHED
from headrace.model.jobspec.updates import BANK_PATH

ON = {"fair-share": {}}
UNDECAYED = {"fair-share": {"half-life": "inf"}}


def account(user, shares, usage):
    made = Account("", user, shares, math.inf, 0)
    made.usage = usage
    return made


def factors_of(*members):
    found = factors(ranked(Bank("", members=list(members))))
    return {each.user: factor for each, factor in found.items()}


def shown(model, field):
    rows = model.face.users.describe_shares()
    return {(row["bank"], row["user"]): row[field] for row in rows if row["user"]}


def test_the_factors_are_those_of_flux_accountings_example():
    a = [account("a1", 10000, 100), account("a2", 1000, 11), account("a3", 100000, 10)]
    b = [account("b1", 100000, 8), account("b2", 10000, 3)]
    c = [account("c1", 100, 0), account("c2", 10, 1)]
    sevenths = {"a1": 2, "a2": 1, "a3": 3, "b1": 5, "b2": 4, "c1": 7, "c2": 6}
    found = factors_of(Bank("a", 1000, a), Bank("b", 100, b), Bank("c", 10, c))
    assert found == {user: count / 7 for user, count in sevenths.items()}


def test_users_who_tie_have_one_factor():
    found = factors_of(account("a", 1, 5), account("b", 2, 10), account("c", 1, 9), Bank("empty"))
    assert found == {"a": 1, "b": 1, "c": 1 / 3}


def test_the_members_of_banks_that_tie_are_ranked_together():
    x = Bank("x", 1, [account("x1", 1, 1), account("x2", 1, 9)])
    y = Bank("y", 1, [account("y1", 1, 4), account("y2", 1, 6)])
    found = factors_of(x, y, account("alone", 1, 10))
    assert found == {"x1": 1, "alone": 1, "y1": 3 / 5, "y2": 2 / 5, "x2": 1 / 5}


def test_no_shares_come_last_even_unused():
    assert factors_of(account("none", 0, 0), account("heavy", 1, 99)) == {"heavy": 1, "none": 0.5}


@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative", "learned"])
def test_a_job_behind_another_users_flood_starts_when_a_core_is_next_free(make_model, policy):
    model = make_model(cores=2, policy=policy, checked=False, **ON)
    flood = model.submit_many(2000, userid=1, system={"duration": 60})
    model.settle()
    model.tick(5)
    other = model.start(userid=2, system={"duration": 60})
    model.tick(1)
    model.finish(flood[0])
    assert model.running() == [flood[1], other]


def test_urgency_comes_before_the_share(make_model):
    model = make_model(**ON)
    first = model.start(userid=1)
    model.tick(5)
    light, urgent = model.start(userid=2), model.start(userid=1, urgency=17)
    assert model.drain() == [first, urgent, light]


def test_with_aging_the_share_decides_within_a_level(make_model):
    model = make_model(scheduler={"aging": "1000s"}, **ON)
    first, old = model.start(userid=1), model.start(userid=1)
    model.tick(1000)
    heavy = model.start(userid=1)
    model.tick(5)
    light = model.start(userid=2)
    assert model.drain() == [first, old, light, heavy]


def test_a_running_job_counts_as_it_runs(make_model):
    model = make_model(cores=3, queue_depth=1, **UNDECAYED)
    earlier = model.start(userid=1)
    model.tick(10)
    model.finish(earlier)
    model.start(userid=2, ntasks=2)
    blocker = model.start(userid=3)
    of_two, of_one = model.start(userid=2), model.start(userid=1)
    assert model.core.allocation.best().id == of_two
    model.tick(6)
    model.finish(blocker)
    assert model.job(of_one).running and not model.job(of_two).running
    assert shown(model, "usage") == {(None, "1"): 10, (None, "2"): 12, (None, "3"): 6}


def test_a_reservation_passes_to_the_job_that_has_overtaken(make_model):
    model = make_model(cores=3, policy="easy", **UNDECAYED)
    earlier = model.start(userid=1)
    model.tick(10)
    model.finish(earlier)
    running = model.start(userid=2, ntasks=2, system={"duration": 100})
    _, of_one = (model.start(userid=n, ntasks=3, system={"duration": 9}) for n in (2, 1))
    model.tick(20)
    model.step()
    model.finish(running)
    assert model.running() == [of_one]


def test_a_suspended_job_is_not_charged(make_model):
    model = make_model(**UNDECAYED)
    job = model.start(userid=1)
    model.tick(10)
    model.face.controls.suspend(model.face.jobs[job], "")
    model.settle()
    model.tick(50)
    model.restart()
    assert shown(model, "usage") == {(None, "1"): 10}


def test_usage_halves_in_a_half_life(make_model):
    model = make_model(**{"fair-share": {"half-life": "100s"}})
    job = model.start(userid=1)
    model.tick(100)
    model.finish(job)
    at_the_end = shown(model, "usage")[None, "1"]
    assert at_the_end == pytest.approx(50 / math.log(2), abs=1e-3)
    model.tick(100)
    assert shown(model, "usage")[None, "1"] == pytest.approx(at_the_end / 2, abs=1e-3)


def test_a_job_that_ended_while_the_manager_was_away_is_charged_only_until_then(make_model):
    model = make_model(**{"fair-share": {"half-life": "100s"}})
    model.start(userid=1)
    model.tick(100)
    (key,) = model.agents[0].running
    model.agents[0].exit(key, 0)
    model.tick(200)
    model.restart()
    model.connect_all()
    model.settle()
    assert shown(model, "usage")[None, "1"] == pytest.approx(50 / math.log(2) / 4, abs=1e-3)


def test_banks_get_the_machine_in_proportion_to_their_shares(make_model):
    banks = {"big": {"shares": 3, "users": {"1": 1, "2": 1}}, "small": {"users": {"3": 1}}}
    model = make_model(banks=banks, checked=False)
    for userid in (1, 2, 3):
        model.submit_many(40, userid=userid)
    model.settle()
    users = []
    for _ in range(40):
        model.tick(10)
        users.append(model.job(job := model.running()[0]).userid)
        model.finish(job)
    assert [users.count(userid) for userid in (1, 2, 3)] == [15, 15, 10]


def test_with_no_bank_configured_each_name_has_an_equal_share(make_model):
    model = make_model(**ON)
    first, second = model.submit_many(2, system={"bank": "sweep"})
    model.settle()
    model.tick(5)
    other = model.start(system={"bank": "paper"})
    assert model.drain() == [first, other, second]


def test_a_bank_takes_only_its_users(make_model):
    banks = {"top": {}, "own": {"parent": "top", "users": {"1": 1}}, "open": {}}
    model = make_model(banks=banks, cores=4)
    for bank, cause in (("own", "not open to 2"), ("top", "not open to 2"), ("x", "no bank 'x'")):
        with pytest.raises(RefusedError, match=f"{cause}; leave --bank out, or give one of open$"):
            model.submit(userid=2, system={"bank": bank})
    model.start(userid=1), model.start(userid=2), model.start(userid=2, system={"bank": "open"})
    assert set(shown(model, "usage")) == {("own", "1"), (None, "2"), ("open", "2")}
    held = model.start(userid=2, urgency=0)
    with pytest.raises(RefusedError, match="not open"):
        model.update(held, {BANK_PATH: "own"})


def test_the_reason_names_both_factors(make_model):
    model = make_model(**ON)
    _, heavy = model.start(userid=1), model.start(userid=1)
    model.tick(5)
    light = model.start(userid=2)
    reasons = Reasons(model.core, model.now)
    assert reasons.of(model.core.jobs[light]).kind == "cores"
    assert reasons.of(model.core.jobs[heavy])[:2] == (
        "fair-share",
        "waits for 1 core, with a lower fair share (1 has the factor 0.5, and 2 has 1)",
    )


def test_prefetched_jobs_make_way_for_a_user_with_a_better_share(make_model):
    model = make_model(**ON)
    model.submit_many(40, userid=1)
    model.settle()
    while not model.face.prefetched:
        model.tick(0.01)
        model.finish(model.running()[0])
    other = model.start(userid=2)
    model.finish(model.running()[0])
    assert model.running() == [other]


@pytest.mark.parametrize("seed", range(6))
def test_usage_is_what_the_eventlogs_say_through_retries_and_crashes(make_model, seed):
    pick = random.Random(seed).choice
    limits = {"limits": {"per-user": pick([{}, {"running-jobs": 2}, {"ncores": 3}])}}
    policy = pick(["fcfs", "easy", "easy-sjbf", "conservative"])
    model = make_model(nodes=2, cores=2, queue_depth=2, policy=policy, rules=limits, **UNDECAYED)
    ids = []
    for turn in range(60):
        if turn % 15 == 14:
            model.restart()
            model.connect_all()
        size = pick([{}, {}, {"ntasks": 3}, {"ntasks": "1-4"}, {"nodes": 1}])
        system = {"duration": pick([0, 500]), "retry": {"count": 1}}
        ids.append(model.start(userid=pick([1, 2, 3]), system=system, **size))
        model.tick(pick([0.01, 0.01, 3]))
        model.finish(pick(model.running()), pick([0, 0, 1]))
    model.drain()
    assert not any(job.state is SCHED for job in model.core.jobs.values())
    expected = dict.fromkeys(shown(model, "usage"), 0.0)
    for job in map(model.job, ids):
        expected[None, str(job.userid)] += job.attempt.usage.seconds[0]
    assert shown(model, "usage") == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('banks.a.parent = "b"', "the parent 'b' is not among"),
        ('banks.a.parent = "b"\nbanks.b.parent = "a"', "form a circle"),
        ("banks.a.shares = -1", ">= 0"),
        ('banks."".shares = 1', "cannot be a bank's name"),
        ("fair-share.half-life = 0", "1s or more"),
        ("policy.limits.per-user.jobs = 1", "unknown key jobs"),
    ],
)
def test_a_bad_configuration_is_refused(text, cause):
    with pytest.raises(FormatError, match=cause):
        parse_config(text)
