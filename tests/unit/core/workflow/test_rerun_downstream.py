"""`rerun --downstream`, and `rerun` with other resources."""

import pytest

from headrace import RefusedError

from support.steps import contexts, fates, held, release, seq_of, waiting


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=4", "--test-gpus=1")


def ids(*jobs):
    return [job.id for job in jobs]


def test_all_that_depends_on_a_job_by_id_or_symbol_is_rerun_in_order(hr):
    before = hr.sh("true", makes="input")
    root = hr.sh("sleep 1", needs="input", makes="mesh")
    sibling = hr.sh("true", needs="input")
    by_symbol = hr.sh("sleep 1", needs="mesh")
    by_id = hr.sh("sleep 1", dependencies=f"afterany:{by_symbol.id}", makes="plot")
    last = hr.sh("true", updates="plot")
    hr.instance.wait([before, sibling, last])
    assert hr.instance.preview_rerun(root, downstream=True) == {
        root.id: "it was asked for",
        by_symbol.id: f"it needs mesh from {root.id}",
        by_id.id: f"it depends on {by_symbol.id}",
        last.id: f"it needs plot from {by_id.id}",
    }
    for _ in range(2):  # the second time, each id stands for its rerun
        chain = list(map(hr.instance.job, hr("rerun", "--downstream", root.id).stdout.split()))
        assert fates(*chain) == ["completed"] * 4
        ended, started = seq_of(hr, "clean"), seq_of(hr, "alloc")
        assert all(ended[chain[n].id] < started[chain[n + 1].id] for n in range(3))


@pytest.mark.parametrize("dag", [None, "d"])
def test_a_later_generation_follows_only_within_a_dag(hr, dag):
    first, consumer, _, later = (
        hr.sh("true", dag=dag, **{use: "s"}) for use in ("makes", "needs", "makes", "needs")
    )
    hr.instance.drain()
    expected = ids(first, consumer, later) if dag else ids(first, consumer)
    assert list(hr.instance.rerun(first, downstream=True)) == expected


def test_a_job_that_waited_for_the_dag_follows_even_if_it_was_submitted_earlier(hr):
    hr.sh("true", dag="d")
    with pytest.warns(UserWarning, match="is open"):
        after = hr.sh("true", dependencies="dag:d", makes="report")
    mail = hr.sh("true", needs="report")
    member = hr.sh("sleep 1", dag="d")
    hr.instance.dag("d").close()
    mail.wait()
    reruns = hr.instance.rerun(member, downstream=True)
    assert list(reruns) == ids(after, mail, member)
    assert waiting(reruns[after.id], reruns[mail.id])
    assert fates(*reruns.values()) == ["completed"] * 3


def test_a_dependent_that_still_waits_for_the_symbol_waits_for_the_rerun_too(hr):
    gate = hr.gate()
    done, other = hr.sh(f"test -e again && {gate.wait}; true", makes="s"), held(hr, makes="s")
    combine = hr.sh("true", needs="s")
    done.wait()
    (hr.cwd / "again").touch()
    assert list(hr.instance.rerun(done, downstream=True)) == ids(done)
    release(other)
    other.wait()
    assert waiting(combine)
    gate.open()
    assert combine.wait().success


def test_an_active_dependent_that_would_not_wait_is_a_reason_to_refuse(hr):
    root = hr.sh("true", makes="s")
    running = hr.sh("sleep 999", needs="s")
    running.wait_event("start")
    refusal = hr.refusal("rerun", "--downstream", root.id)
    assert f"{running.id} needs s from {root.id}, and is still active" in refusal
    running.cancel()
    running.wait()
    assert list(hr.instance.rerun(root, downstream=True)) == ids(root, running)


def test_a_dry_run_prints_ids_on_stdout_and_reasons_on_stderr(hr):
    root = hr.sh("exit 3", makes="s", name="mesh")
    victim = hr.sh("true", needs="s")
    victim.wait()
    done = hr("rerun", "--failed", "--dry-run")
    assert done.stdout == f"{root.id}\n{victim.id}\n"
    assert done.stderr.splitlines() == [
        f"{root.id} (mesh): it exited with code 3",
        f"{victim.id} (sh): it never ran because of {root.id}",
        "headrace: would rerun 2 jobs",
    ]
    assert hr.instance.jobs() == []


def test_only_the_job_that_failed_gets_the_other_resources_and_its_reruns_keep_them(hr):
    slow = hr.sh("sleep 90", time_limit=60, makes="s")
    hr.sh("true", needs="s", time_limit=10).wait()
    done = hr("rerun", "--failed", "-t", "2", "-c3", "-g1")
    larger, follower = hr.instance.wait(done.stdout.split())
    assert (larger.success, larger.duration, larger.ncores) == (True, 120, 3)
    assert (follower.success, follower.duration, follower.ncores) == (True, 10, 1)
    hr.kill_manager()
    (again,) = hr.instance.wait(hr.instance.rerun(slow, cores_per_task=2).values())
    assert (again.success, again.duration, again.ncores, again.gpu_seconds > 0) == (
        *(True, 120, 2, True),
    )


def test_resources_that_one_job_cannot_have_refuse_the_whole_rerun(hr):
    small, wide = hr.sh("false"), hr.sh("false", ntasks=4)
    hr.instance.wait([small, wide])
    for flags in ((), ("--dry-run",)):
        assert str(wide.id) in hr.refusal("rerun", "--failed", "-c2", *flags)
    assert "must be an integer" in hr.refusal("rerun", small.id, "-c0")
    assert "lots" in hr.refusal("rerun", small.id, "--mem=lots")
    with pytest.raises(RefusedError):
        hr.instance.rerun(small, mem="1000T")
    with pytest.raises(TypeError, match="cannot change 'nodes'"):
        hr.instance.rerun(small, nodes=2)
    assert len(hr.instance.last(None)) == 2


def test_auto_replaces_an_amount_and_an_amount_replaces_auto(hr):
    first = hr.sh("sleep 90", time_limit=30, mem="10M")
    first.wait()
    (short,) = hr.instance.wait(hr.instance.rerun(first, time_limit=40).values())
    assert short.result == "TIMEOUT"
    auto = hr.instance.job(hr("rerun", first.id, "-t", "auto", "--mem=auto").stdout.strip())
    hr.kill_manager()
    assert auto.wait().success
    (chosen,) = contexts(auto, "size")
    assert chosen["duration"] > 90 and chosen["mem"] > 10 * 2**20
    (fixed,) = hr.instance.rerun(first, time_limit=50).values()
    assert (fixed.wait().result, fixed.info().duration) == ("TIMEOUT", 50)


def test_a_dry_run_tells_the_jobs_of_a_sweep_apart(hr):
    job = hr.submit("--cc=7", "--param=sample=left lung", "false")
    hr.instance.drain()
    line = f"{job} (false, copy 7, sample='left lung'): it exited with code 1"
    assert line in hr("rerun", "--failed", "--dry-run").stderr.splitlines()
