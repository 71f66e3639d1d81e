import csv
import gzip
import heapq
import json
import random

import pytest

from headrace.cli.main import main

from support.reference import DATA, needs_data

KTH = DATA / "traces/KTH-SP2-1996-2.swf.gz"
PUBLISHED = {"easy": (6836.9, 92.58), "easy-sjbf": (5904.1, 69.41), "conservative": (7310.6, 89.00)}


@pytest.fixture
def simulate(tmp_path, capsys):
    def run(trace, *flags):
        """Returns the summary, and each job's start."""
        if isinstance(trace, bytes):
            (tmp_path / "trace").write_bytes(trace)
            trace = tmp_path / "trace"
        status = main(["simulate", str(trace), "--json", f"--starts={tmp_path}/starts", *flags])
        out, run.stderr = capsys.readouterr()
        if status:
            return None, None
        rows = csv.DictReader((tmp_path / "starts").read_text().splitlines())
        return json.loads(out), {row["job"]: float(row["start"]) for row in rows}

    return run


def swf(jobs, header="; MaxProcs: 4\n"):
    """Each job is its submit time, run time, width and estimate."""
    lines = (
        f"{number} {submit} -1 {run} {width} -1 -1 {width} {estimate} -1 1 1 1 -1 -1 -1 -1 -1\n"
        for number, (submit, run, width, estimate) in enumerate(jobs, 1)
    )
    return (header + "".join(lines)).encode()


SMALL = [(0, 10, 3, 10), (1, 10, 4, 10), (2, 5, 1, 5)]


@pytest.mark.slow
@needs_data
def test_kth_under_fcfs_gives_every_start_exactly(simulate):
    summary, starts = simulate(KTH, "--policy=fcfs", "--queue-depth=0")
    with gzip.open(DATA / "traces/KTH-SP2-1996-2.starts.csv.gz", "rt") as file:
        assert starts == {row["job"]: float(row["fcfs"]) for row in csv.DictReader(file)}
    assert (summary["jobs"], summary["skipped"]) == (28481, 8)


@pytest.mark.slow
@needs_data
@pytest.mark.parametrize("policy", PUBLISHED)
def test_kth_under_backfill_is_within_half_a_percent(simulate, policy):
    summary, _ = simulate(KTH, f"--policy={policy}", "--queue-depth=0")
    found = summary["mean_wait"], summary["mean_bounded_slowdown"]
    assert found == pytest.approx(PUBLISHED[policy], rel=0.005)


@pytest.mark.slow
@needs_data
def test_kth_under_learned_halves_the_slowdown_and_starves_nobody(simulate):
    summary, _ = simulate(KTH, "--policy=learned", "--queue-depth=0")
    assert summary["mean_bounded_slowdown"] <= 46
    assert summary["max_wait"] <= 1.5 * 262_194  # that of easy


def textbook_easy(jobs, processors):
    """EASY as Lifka describes it, by counting processors."""
    arrivals, queue, running, starts = list(enumerate(jobs, 1))[::-1], [], [], {}

    def begin(entry):
        number, (_, run, width, estimate) = entry
        queue.remove(entry)
        heapq.heappush(running, (now + run, now + estimate, width))
        starts[str(number)] = now
        return width

    while arrivals or queue:
        now = min([job[0] for _, job in arrivals[-1:]] + [end for end, *_ in running[:1]])
        while running and running[0][0] == now:
            heapq.heappop(running)
        while arrivals and arrivals[-1][1][0] == now:
            queue.append(arrivals.pop())
        free = processors - sum(width for *_, width in running)
        while queue and queue[0][1][2] <= free:
            free -= begin(queue[0])
        if queue:
            need = queue[0][1][2]
            free_at = {t: free + sum(w for _, end, w in running if end <= t) for _, t, _ in running}
            shadow = min(time for time, count in free_at.items() if count >= need)
            extra = free_at[shadow] - need
            for entry in queue[1:]:
                _, _, width, estimate = entry[1]
                if width <= free and (now + estimate <= shadow or width <= extra):
                    free -= begin(entry)
                    extra -= width * (now + estimate > shadow)
    return starts


def random_jobs(seed, processors, block):
    draw, jobs, now = random.Random(seed), [], 0
    for _ in range(300):
        now += draw.choice([0, 0, 5, 40, 200])
        run, width = draw.randint(1, 600), block * draw.randint(1, processors // block)
        jobs.append((now, run, draw.choice([block, block, width]), run * draw.choice([1, 2, 9])))
    return jobs


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("processors", "block", "flags"),
    [(13, 1, ["--check"]), (1152, 8, []), (163840, 512, []), (24, 1, ["--node-cores=1"])],
)
def test_easy_is_the_textbooks_on_other_machines(simulate, seed, processors, block, flags):
    jobs = random_jobs(seed, processors, block)
    _, starts = simulate(swf(jobs, f"; MaxProcs: {processors}\n"), "--queue-depth=0", *flags)
    assert starts == textbook_easy(jobs, processors)


@pytest.mark.parametrize("policy", ["fcfs", "easy", "easy-sjbf", "conservative", "learned"])
def test_the_invariants_hold_on_several_nodes(simulate, policy):
    trace = swf(random_jobs(7, 14, 1), "; MaxProcs: 14\n")
    summary, _ = simulate(trace, f"--policy={policy}", "--node-cores=4", "--check")
    assert summary["jobs"] == 300


def test_the_summary(simulate):
    assert simulate(swf(SMALL))[0] == {
        "jobs": 3,
        "skipped": 0,
        "mean_wait": 3,
        "max_wait": 9,
        "mean_turnaround": 34 / 3,
        "mean_bounded_slowdown": 1.3,
        "utilization": 75 / 80,
        "makespan": 20,
    }


@pytest.mark.parametrize(
    "trace",
    [
        gzip.compress(swf(SMALL), mtime=0),
        b"\xef\xbb\xbf" + swf(SMALL).replace(b"\n", b" \r\n\r\n").replace(b" -1", b"\t-1.0"),
        swf(SMALL).decode().encode("utf-16"),
        swf(SMALL, "; Site: Li\xe8ge\n;MaxProcs: -1\n; MaxNodes: 4 (two down)\n"),
        swf(SMALL, ""),
        swf([(*job[:3], -1) for job in SMALL]),
        swf([*SMALL, (3, 0, 1, 9), (3, 9, 5, 9), (3, 9, -1, 9), (3, 9, 1, -1), (-1, 9, 1, 9)]),
    ],
)
def test_traces_as_they_come(simulate, trace):
    assert simulate(trace)[1] == {"1": 0, "2": 10, "3": 2}


def test_jobs_out_of_order_are_sorted_and_a_run_is_cut_to_its_estimate(simulate):
    assert simulate(swf([(5, 1, 4, 1), (0, 99, 4, 20)]))[1] == {"2": 0, "1": 20}


@pytest.mark.parametrize(
    ("trace", "words"),
    [
        (swf(SMALL) + b"4 5 6\n", "line 5: a job has 18 fields"),
        (swf([SMALL[0], ("soon", 1, 1, 1)]), "line 3: field 2 is 'soon', which is not a number"),
        (swf([(0, "nan", 1, 1)]), "line 2: field 4 is 'nan', which is out of range"),
        (gzip.compress(swf(SMALL), mtime=0)[:-9], "the compressed data is damaged"),
        (b"; MaxProcs: 4\n", "there is no job in it"),
    ],
)
def test_a_malformed_trace_is_refused_with_the_line(simulate, trace, words):
    assert simulate(trace) == (None, None)
    assert words in simulate.stderr and simulate.stderr.count("\n") == 1


def test_the_report_is_written(simulate, tmp_path):
    simulate(swf(SMALL), f"--report={tmp_path}/page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<h1>trace under easy</h1>" in page and 'id="data"' in page


def test_an_instances_history_is_played_under_another_policy(hr):
    hr.start("--test-size=2", "--test-cores=1", config="scheduler.policy = 'fcfs'")
    gate = hr.gate()
    first = hr.sh(gate.wait, time_limit="1h")
    jobs = [first, hr.sh("true", nodes=2), hr.sh("true", time_limit="1m")]
    hr.sh("true", urgency=0).cancel()
    gate.open()
    hr.instance.wait(jobs)
    waits = {}
    for policy in ("fcfs", "easy"):
        summary = hr.json("simulate", "--history", f"--policy={policy}", "--json", "--starts=s.csv")
        assert (summary["jobs"], summary["skipped"]) == (3, 1)
        *_, last = csv.DictReader((hr.cwd / "s.csv").read_text().splitlines())
        waits[policy] = float(last["start"]) - float(last["submit"])
    assert waits["easy"] == 0 < waits["fcfs"]


def test_a_malleable_job_follows_amdahl_and_pays_for_each_resize(simulate):
    def line(number, submit, runtime, width):
        return (
            f"{number} {submit} -1 {runtime} {width} -1 -1 {width} {runtime} -1 1 1 {'-1 ' * 6}\n"
        )

    alone = "; MaxProcs: 4\n" + line(1, 0, 1000, 2)
    summary, _ = simulate(alone.encode(), "--malleable=1", "--check")
    assert summary["makespan"] == pytest.approx(700)  # a quarter is serial
    crowded = alone + line(2, 100, 100, 1)
    summary, starts = simulate(crowded.encode(), "--malleable=1", "--check")
    # On four cores, and after a pause on three, until the freed core has been idle for 0.5 s.
    done = 100 / 0.7 + 70.5 / 0.8
    assert (starts["2"], summary["makespan"]) == (100, pytest.approx(230.5 + (1000 - done) * 0.7))


def flood_then_one():
    """User 1 queues four jobs for the one processor, and user 2 then queues one."""
    *flood, last = swf([(0, 10, 1, 10)] * 4 + [(5, 10, 1, 10)], "; MaxProcs: 1\n").splitlines()
    return b"\n".join([*flood, last.replace(b" 1 1 1 ", b" 1 2 1 ")])


def test_fair_share_goes_by_the_traces_users(simulate):
    assert simulate(flood_then_one())[1]["5"] == 40
    assert simulate(flood_then_one(), "--fair-share", "--check")[1]["5"] == 10


def test_banks_and_limits_come_from_a_configuration(simulate, tmp_path):
    config = tmp_path / "users.toml"
    config.write_text("banks.idle = { shares = 0, users = { 2 = 1 } }\n[node]")
    assert simulate(flood_then_one(), f"--users-config={config}")[1]["5"] == 40
    assert "leaves out these tables: node" in simulate.stderr
    config.write_text("policy.limits.per-user = { running-jobs = 1, active-jobs = 2 }")
    summary, starts = simulate(swf([(0, 10, 1, 10)] * 3), f"--users-config={config}", "--check")
    assert (starts, summary["skipped"]) == ({"1": 0, "2": 10}, 1)
