"""Lines of Flux's manual pages that are easy to get wrong."""

import tomllib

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


def test_the_task_map_of_a_job(hr):
    job = hr.sh("true", nodes=2, ntasks=4, taskmap="cyclic").id
    answers = {
        "--to=json": "[[0,2,1,2]]",
        "--to=hosts": "node0: 0,2\nnode1: 1,3",
        "--taskids=1": "1,3",
        "--ntasks=0": "2",
        "--nodeid=2": "0",
        "--hostname=3": "node1",
    }
    assert {flag: hr("job", "taskmap", flag, job).stdout.strip() for flag in answers} == answers
    assert "no task 4" in hr.refusal("job", "taskmap", "--nodeid=4", job)
    assert hr("job", "taskmap", "--to=multiline", "1;0").stdout == "0: 1\n1: 0\n"


def test_output_that_goes_to_files_is_announced(hr):
    job = hr.sh("true", nodes=2, ntasks=4, output="o.{{node.name}}", error="e.{{id.dec}}")
    job.wait()
    header, *events = hr.events(job.id, "output")
    assert header["name"] == "header" and {event["name"] for event in events} == {"redirect"}
    assert [tuple(event["context"].values()) for event in events] == [
        ("stdout", "0-1", "o.node0"),
        ("stdout", "2-3", "o.node1"),
        ("stderr", "0-3", f"e.{job.id.dec}"),
    ]


def test_the_free_resources_as_r(hr):
    hr.sh("sleep 999", nodes=1).wait_event("start")
    execution = hr.json("resource", "R", "-s", "free")["execution"]
    assert (execution["nodelist"], execution["R_lite"][0]["children"]) == (
        ["node1"],
        {"core": "0-1"},
    )


def test_the_tree_combines_like_leaves(hr):
    for name in "aab":
        hr.sh("true", name=name, urgency=0)
    assert hr("pstree").stdout == ".\n"
    assert hr("pstree", "-a", "--ascii").stdout == ".\n|-- 2*[a:PD]\n`-- b:PD\n"
    assert len(hr("pstree", "-ax").stdout.splitlines()) == 4
    assert len(hr.json("pstree", "-a", "--json")["children"][0]["jobids"]) == 2


def test_acting_on_all_jobs_needs_force(hr):
    running, held = hr.sh("sleep 999"), hr.sh("true", urgency=0)
    running.wait_event("start")
    assert "2 jobs" in hr("job", "raiseall", "-s0", "obsolete").stderr
    hr("job", "raiseall", "-f", "-s0", "--states=pending", "obsolete", "new", "mesh")
    assert held.wait().exception == ("obsolete", 0, "new mesh") and running.info().running
    hr("job", "killall", "-f", "-s", "KILL")
    assert running.wait().returncode == 128 + 9


def test_a_named_format_is_printed_as_configuration(hr):
    config = tomllib.loads(hr("jobs", "-o", "get-config=deps").stdout)
    assert config["formats"]["deps"]["format"].endswith("{dependencies}")


def test_the_width_may_be_left_out_or_negative(hr):
    hr.sh("true", name="whole", urgency=0)
    for words, line in (["-w"], "whole"), (["-w", "-1"], "whole"), (["-w", "3"], "who"):
        assert hr("jobs", *words, "-no", "{name}").stdout == line + "\n"


def test_waiting_for_what_is_no_id_is_not_a_failed_job(hr):
    assert "not a job id" in hr.refusal("job", "wait", "bogus", status=2)


def test_the_formats_of_a_queue_list(hr):
    variables = {"FLUX_QUEUE_LIST_FORMAT_DEFAULT": "{submission}"}
    assert hr("queue", "list", "-n", env=variables).stdout == "enabled\n"
    assert "limits.timelimit" in hr("queue", "list", "-o", "help").stdout
    assert "no format 'long'" in hr.refusal("queue", "list", "-o", "long")
