"""Prologs, epilogs and partial release, on real agents."""

import pytest

from support.harness import await_lines, event_names, is_gone, kill_and_wait
from support.model import START

FOUR_NODES = ("--test-size=4", "--test-cores=1")


def scripts(timeout="5m", **bodies):
    lines = [f"{kind} = ['sh', '-c', '''{body}''']" for kind, body in bodies.items()]
    return "\n".join(["[node]", f'script-timeout = "{timeout}"', 'kill-grace = "0.5s"', *lines])


def on_rank(rank, script):
    return f'if [ "$HEADRACE_NODE_RANK" = {rank} ]; then {script}; fi'


def await_releases(job, count):
    releases = (event for event in job.events(follow=True) if event.name == "release")
    return [next(releases) for _ in range(count)]


@pytest.mark.parametrize("upset", ["restart", "swap"])
@pytest.mark.parametrize("straggler", ["task", "epilog"])
def test_three_released_nodes_are_reused_and_the_last_frees_only_itself(hr, upset, straggler):
    gate = hr.gate()
    once = on_rank(3, f"mkdir {hr.cwd}/once 2>/dev/null && {gate.wait}; true")
    hr.start(*FOUR_NODES, config=scripts(epilog=once) if straggler == "epilog" else None)
    job = hr.sh(once if straggler == "task" else "true", nodes=4)
    await_releases(job, 3)
    first_r = job.resource_set(base=True)
    hr.kill_manager() if upset == "restart" else hr("sched", "load", "conservative")
    others = [hr.sh("sleep 999", nodes=1) for _ in range(5)]
    for other in others[:3]:
        other.wait_event("start")
    assert [other.info().state for other in others] == ["RUN"] * 3 + ["SCHED"] * 2
    info = job.info()
    assert (info.nnodes, info.nodelist, info.activity) == (1, "node3", "completing")
    assert hr.json("job", "resources", "--json", job.id)["ranks"] == "3"

    gate.open()
    assert job.wait().success
    others[3].wait_event("start")
    assert (others[3].info().nodelist, others[4].info().state) == ("node3", "SCHED")
    assert await_releases(job, 4)[-1].context.items() >= {"ranks": "3", "final": True}.items()
    assert (job.resource_set(base=True), job.info().nodelist) == (first_r, "node[0-3]")


def test_usage_and_past_holdings_follow_the_releases(hr):
    gate = hr.gate()
    hr.start(*FOUR_NODES, config=scripts(epilog=on_rank(1, gate.wait)))
    job = hr.sh("true", nodes=2)
    (first,) = await_releases(job, 1)
    job.wait_event("finish")
    assert "epilog on node1" in job.why()
    assert hr("resource", "status", "-nsepilog", "-o{nodelist} {job}").stdout == f"node1 {job.id}\n"
    gate.open()
    info = job.wait()
    history = list(job.resource_history())
    assert [(held.event, held.ranks) for held in history] == [
        ("alloc", "0-1"),
        ("release", "1"),
        ("release", ""),
    ]
    at = hr.json("job", "resources", "--json", f"--at={first.timestamp}", job.id)
    assert (at["nnodes"], job.resources(info.t_submit - 1).nnodes) == (1, 0)
    (usage,) = hr.json("usage", "--json")["usage"]
    held = first.timestamp + history[-1].timestamp - 2 * info.t_run
    assert usage["core_seconds"] == pytest.approx(held, abs=0.002)
    assert 0 < usage["epilog_seconds"] == pytest.approx(info.epilog_seconds, abs=0.002)
    assert usage["epilog_seconds"] < usage["core_seconds"]


def test_scripts_run_once_on_each_node_around_the_tasks(hr):
    log = f">> {hr.cwd}/log.$HEADRACE_NODE_RANK"
    note = "echo {} $FLUX_JOB_ID " + log
    hr.start(*FOUR_NODES, config=scripts(prolog=note.format("before"), epilog=note.format("after")))
    job = hr.sh(f"echo task {log}", nodes=2)
    assert job.wait().success
    for rank in (0, 1):
        lines = (hr.cwd / f"log.{rank}").read_text().splitlines()
        assert lines == [f"before {job.id.f58plain}", "task", f"after {job.id.f58plain}"]
    names = [name for name in event_names(job)[4:] if name != "release"]
    assert names == [
        *("alloc", "prolog-start", "prolog-finish", "start", "finish"),
        *("epilog-start", "epilog-finish", "free", "clean"),
    ]


@pytest.mark.parametrize("kind", ["prolog", "epilog"])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("echo disk is bad >&2; exit 3", "exited with code 3: disk is bad"),
        ("sleep 999", "ran past"),
    ],
)
def test_a_script_that_fails_or_hangs_drains_its_node_alone(hr, kind, body, words):
    hr.start(*FOUR_NODES, config=scripts("3s", **{kind: on_rank(2, body)}))
    job = hr.sh("touch ran", nodes=4)
    assert job.wait().success == (hr.cwd / "ran").exists() == (kind == "epilog")
    if kind == "prolog":
        assert f"the prolog on node2 (rank 2) {words}" in job.why()
    hr.kill_manager()
    (line,) = [line for line in hr("resource", "status").stdout.splitlines() if "drained" in line]
    assert line.split()[3:5] == ["node2", str(job.id)]
    assert f"the {kind} of job {job.id} {words}" in line
    wide, narrow = hr.sh("true", nodes=4), hr.sh("true", nodes=3)
    assert narrow.wait().nodelist == "node[0-1,3]"
    assert "node2 is drained (the" in wide.why()


def test_a_failed_prolog_costs_a_retry_on_another_node(hr):
    hr.start(*FOUR_NODES, config=scripts(prolog=on_rank(0, "false")))
    info = hr.sh("true", retries=1, retry_on="75").wait()
    assert (info.success, info.attempt, info.nodelist) == (True, 2, "node1")


def test_a_missing_script_is_named(hr):
    hr.start(*FOUR_NODES, config='[node]\nepilog = ["/no/such/epilog"]')
    assert hr.sh("true").wait().success
    assert "could not start /no/such/epilog" in hr.instance.nodes()[0].drain_reason


def test_a_cancel_stops_the_prolog_and_drains_nothing(hr):
    fifo = hr.gate().path
    hr.start(*FOUR_NODES, config=scripts(prolog=f"echo $$ > {fifo}; exec sleep 999"))
    job = hr.sh("touch ran")
    pid = int(fifo.read_text())
    assert "waits for the prolog on node0" in job.why()
    job.cancel()
    assert job.wait().result == "CANCELED"
    assert is_gone(pid) and not (hr.cwd / "ran").exists()
    assert not any(node.drained for node in hr.instance.nodes())


def test_a_shutdown_does_not_wait_out_a_hung_epilog(hr):
    hr.start(*FOUR_NODES, config=scripts("1d", epilog="sleep 999"))
    job = hr.sh("true")
    job.wait_event("epilog-start")
    hr("shutdown")
    assert hr.info(job.id)["result"] == "COMPLETED"


def test_a_daemon_of_the_prolog_is_no_stray_of_the_job(hr):
    hr.start(*FOUR_NODES, config=scripts(prolog=f"sleep 999 & echo $! > {hr.cwd}/pid"))
    assert hr.sh("true").wait().success
    pid = int((hr.cwd / "pid").read_text())
    assert not is_gone(pid)
    kill_and_wait(pid)


@pytest.mark.parametrize("retries", [0, 1])
def test_a_lost_node_frees_the_others_of_its_job(hr, retries):
    hr.start(*FOUR_NODES, config=scripts(epilog="true"))
    job = hr.sh("echo up; [ $HEADRACE_ATTEMPT = 2 ] || sleep 999", nodes=4, retries=retries)
    await_lines(job, 4)
    kill_and_wait(hr.agent_pid(2))
    assert job.wait().success == bool(retries)
    assert hr.sh("true", nodes=4).wait().success


def test_a_node_lost_in_its_epilog_is_drained_and_leaves_the_result_alone(hr):
    hr.start(*FOUR_NODES, config=scripts(epilog=on_rank(1, "sleep 999")))
    job = hr.sh("true", nodes=2, retries=1)
    job.wait_event("epilog-start")
    kill_and_wait(hr.agent_pid(1))
    assert job.wait().success
    assert job.wait_event("epilog-finish").context["status"] == 137 << 8
    reasons = [node.drain_reason for node in hr.instance.nodes()]
    assert reasons == [None, f"the epilog of job {job.id} was cut off: its agent died", None, None]


def test_a_prolog_that_was_cut_off_has_not_succeeded(hr):
    hr.start(*FOUR_NODES, config=scripts(prolog="[ $HEADRACE_ATTEMPT = 2 ] || sleep 999"))
    job = hr.sh("true", nodes=2, retries=1)
    job.wait_event("prolog-start")
    kill_and_wait(hr.agent_pid(1))
    assert job.wait().success
    ends = [event.context["status"] for event in job.events() if event.name == "prolog-finish"]
    assert ends == [137 << 8, 0]


@pytest.mark.parametrize(("end", "seconds"), [(0, 20), (45, 15)])
def test_the_limit_counts_from_the_end_of_the_prolog(make_model, end, seconds):
    model = make_model(nodes=2, node={"prolog": ["check"]})
    model.agents[1].node = model.agents[1].node._replace(group="lent")
    model.core.registry.record(1, model.agents[1].node)
    model.core.set_allocation_end("lent", end and START + end)
    job = model.start(nodes=2, system={"duration": 20})
    model.tick(30)
    model.end_scripts()
    assert model.job(job).attempt.limit.expiration == START + 30 + seconds
    assert [agent.durations[job] for agent in model.agents.values()] == [seconds] * 2
    model.restart()
    model.connect_all()
    model.settle()
    assert [agent.durations[job] for agent in model.agents.values()] == [seconds] * 2


def test_a_job_that_restarted_waits_only_for_the_prologs_of_new_nodes(make_model):
    model = make_model(nodes=3, node={"prolog": ["check"]})
    job = model.start(nodes=1, system={"elastic": {"on-resize": "restart"}})
    for _ in range(2):
        model.end_scripts()
        model.tick(5)
        model.core.resizing.grow(model.core.jobs[job], 1, "user")
        model.settle()
    model.end_scripts()
    assert [list(agent.running) for agent in model.agents.values()] == [[job]] * 3
