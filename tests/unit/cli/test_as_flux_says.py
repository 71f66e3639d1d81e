"""Lines of Flux's manual pages that are easy to get wrong."""

import pytest


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-size=2", "--test-cores=2")


def test_a_zero_is_no_hyphen_and_the_epoch_lists_all_jobs(hr):
    hr.sh("true").wait()
    assert hr("jobs", "--since=0", "-no", "{returncode:h} {queue:h}").stdout == "0 -\n"


def test_disabling_a_queue_that_is_not_there_is_refused(hr):
    assert "batch" in hr.refusal("queue", "disable", "--queue=batch")
    assert hr.instance.queues()[0].enabled


def test_each_job_of_a_bulksubmit_waits_for_its_own_event(hr):
    hr("bulksubmit", "--wait-event={}", "sleep", "999", ":::", "submit", "start")
    assert hr.instance.last()[0].info().state == "RUN"


def test_a_file_may_be_given_as_text_with_an_escaped_newline(hr):
    jobspec = hr.json("submit", "--dry-run", r"--add-file=a=hi\n", "true")
    assert jobspec["attributes"]["system"]["files"]["a"]["data"] == "hi\n"


def test_a_node_that_was_drained_without_a_reason_may_get_one(hr):
    hr("resource", "drain", "0")
    since = hr.instance.nodes()[0].drained_at
    hr("resource", "drain", "0", "fans")
    assert "already drained" in hr.refusal("resource", "drain", "0", "other")
    node = hr.instance.nodes()[0]
    assert (node.drain_reason, node.drained_at) == ("fans", since)


def test_any_table_can_be_sorted(hr):
    hr.sh("sleep 999").wait_event("start")
    for keys, counts in ("ncores", "0 1 3"), ("-ncores", "3 1 0"):
        rows = hr("resource", "list", "-no", f"sort:{keys} {{ncores}} {{state}}").stdout
        assert rows.split()[::2] == counts.split()


def test_hosts_counted_from_the_end_keep_their_order(hr):
    assert hr("hostlist", "--nth=-1,3-4", "a[1-5]").stdout == "a[2-3,5]\n"


@pytest.mark.parametrize("encoding", ["f58", "f58plain"])
def test_an_id_in_an_event_matches_in_either_spelling(hr, encoding):
    first = hr.sh("true")
    second = hr.sh("true", dependencies=f"afterok:{first.id}")
    match = f"description=after-success={getattr(first.id, encoding)}"
    hr("job", "wait-event", "-m", match, second.id, "dependency-add", env={"LC_ALL": "C"})
