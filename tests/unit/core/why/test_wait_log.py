"""The scheduler's eventlog, and what `why` makes of it."""

import json
import re
from contextlib import closing

import pytest

from headrace.store.database import Database

from support.damage import repaired


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-cores=2")


def changes(job):
    return [(e.context["reason"], e.context.get("behind")) for e in job.events(log="sched")]


def let_pass(hr, seconds):
    with pytest.raises(TimeoutError):
        (held := hr.sh("true", urgency=0)).wait(seconds)
    held.cancel()


def test_each_change_is_logged_and_why_sums_them_up(hr):
    big = hr.sh("sleep 600", name="big", cores_per_task=2, time_limit="1h")
    first, job = hr.sh("sleep 60", name="first", cores_per_task=2), hr.sh("true", urgency=0)
    let_pass(hr, 100)
    hr("job", "urgency", job.id, "default")
    job.wait(3600)
    assert changes(big) == []
    assert changes(first) == [("cores", big.id)]
    assert changes(job) == [("held", None), ("cores", first.id)]
    (entry,) = hr.events(first.id, "sched")
    assert entry["context"]["note"] == "waits for 2 cores"
    assert entry["context"]["t_estimate"] == pytest.approx(big.info().t_run + 3600, abs=1)
    assert f"it had waited 10m for cores behind {big.id} (big)" in first.why()
    assert re.search(rf"m for cores behind {first.id} \(first\) and [\d.]+m on hold$", job.why())
    waits = json.loads(hr("why", "--json", job.id).stdout)["waits"]
    assert [round(wait["seconds"]) for wait in waits] == [560, 100]
    assert "waited" not in big.why()


def test_a_stop_a_drain_and_a_new_estimate_are_changes(hr):
    big = hr.sh("sleep 9999", cores_per_task=2, time_limit="1h")
    job = hr.sh("true")
    for command in (
        f"update {big.id} duration=2h",
        "queue stop",
        "queue start",
        "resource drain 0",
    ):
        let_pass(hr, 2)  # looks are rationed, so changes in quick succession are logged late
        hr(*command.split())
    reasons = [reason for reason, _ in changes(job)]
    assert reasons == ["cores", "cores", "queue-stopped", "cores", "node-drained"]
    let_pass(hr, 30)
    job.cancel()
    assert round(float(re.search(r"([\d.]+)s for a drained node", job.why())[1])) == 30


def test_a_follower_hears_of_a_change_though_the_job_has_no_event(hr):
    now = hr.sh("sleep 9999", cores_per_task=2).info().t_submit
    first, job = hr.sh("true", start_by=now + 60), hr.sh("true")
    events = job.events(log="sched", follow=True, timeout=600)
    assert next(events).context["behind"] == first.id
    assert next(events).context["behind"] != first.id


def test_why_tells_of_the_wait_for_the_last_attempt(hr):
    job = hr.sh("exit 1", retries=1, retry_delay="30s")
    job.wait()
    assert [e.context["attempt"] for e in job.events(log="sched")] == [2]
    assert "30s for its retry delay" in job.why()


def test_the_log_outlives_the_manager_and_goes_with_the_job(hr):
    big, job = hr.sh("sleep 60", cores_per_task=2), hr.sh("true")
    hr.kill_manager()
    job.wait()
    assert changes(job)[0] == ("cores", big.id)
    hr("job", "purge", "--force", big.id)
    assert f"for cores behind {big.id}" in job.why()


def logged(model):
    return model.database.value("SELECT count(*) FROM sched_events")


def step(model):
    model.store.commit(model.face.end())


def test_the_work_does_not_follow_the_length_of_the_queue(make_model):
    def entries(queued):
        model = make_model(cores=1)
        model.submit_many(queued)
        step(model)
        return logged(model)

    assert 0 < entries(100) == entries(2000) < 100


def test_looks_are_rationed_and_a_long_wait_is_thinned(make_model):
    model = make_model(cores=1)
    model.start()
    job, before = model.submit(urgency=1), 0
    for seconds, most in ((0, 50), (10, 50)):
        for _ in range(200):
            model.tick(seconds)
            head = model.submit()
            step(model)
            model.cancel(head)
        assert logged(model) - before > 0
        assert 16 <= len(model.events(job, log="sched")) <= 16 + most
        assert seconds or logged(model) < 100
        before = logged(model)


def test_a_purge_removes_it_and_a_repair_drops_what_is_damaged(make_model):
    model = make_model(cores=1)
    model.start()
    purged, damaged, sound = model.submit_many(3)
    model.settle()
    step(model)
    model.drain()
    model.store.purge.remove_jobs([purged])
    assert logged(model) == 2
    model.database.write("UPDATE sched_events SET seq = 7 WHERE job = ?", (damaged,))
    model.database.commit()
    model.close()
    assert "why some jobs waited" in str(repaired(model.database.path).first)
    with closing(Database(model.database.path)) as database:
        assert database.read("SELECT job FROM sched_events").fetchall() == [(sound,)]


def test_a_slow_queue_gets_a_look_for_many_jobs_and_a_last_change_is_not_lost(make_model):
    model = make_model(cores=1)
    model.start()
    ids = model.submit_many(200)
    for job in ids[:100]:
        model.tick(1)
        model.cancel(job)
        step(model)
    looks = {event.timestamp for job in ids for event in model.events(job, log="sched")}
    assert 3 < len(looks) < 20
    model.set_urgency(ids[100], 0)
    model.tick(61)
    step(model)
    assert model.events(ids[100], log="sched")[-1].context["reason"] == "held"
