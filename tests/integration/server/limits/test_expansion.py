"""Short texts that stand for very many ids, hosts or jobs."""

import gzip

import pytest

from support.capped import CAPS
from support.model import jobspec

MILLION_HOSTS = "n[1-1000000]"


def test_cc_may_name_ten_million_copies(capped):
    capped.start()
    submit = capped.hr.spawn("submit", "--urgency=0", "--cc=1-10000000", "true", prefix=CAPS)
    assert submit.stdout.readline().startswith("ƒ")
    submit.kill()
    for flag in (
        "--cc=0-10000000",
        "--bcc=1-999999999999999999",
        "--cc=1-9000000,10000000-19000000",
    ):
        assert "10,000,000 ids" in capped.refusal("submit", flag, "true")


def test_an_idset_may_expand_to_ten_million_ids(capped):
    code = "from headrace.formats import idset; print(len(idset.parse('1-10000000')))"
    assert capped.python(code) == "10000000\n"
    assert "10,000,000 ids" in capped.refusal("hostlist", "--nth=0-999999999999", "a")


def test_the_manager_expands_no_more_ranks_than_there_can_be_hosts(capped):
    raw = capped.start().raw()
    job = raw.submit(jobspec())["first"]

    def shrink(ranks):
        return raw.ask("Shrink", id=job, count=None, ranks=ranks, by_itself=False)["error"]

    assert "running" in shrink("0-999999")
    assert "1,000,000 ids" in shrink("0-9999999")
    assert "1,000,000 ranges" in shrink(",".join(map(str, range(0, 10**7, 2))))


def test_a_hostlist_may_have_a_million_hosts(capped):
    assert capped("hostlist", "--count", MILLION_HOSTS).stdout == "1000000\n"
    assert capped("hostlist", "--count", "n" * 255 + "[1-9]").stdout == "9\n"


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ("n[1-999999999999999999]", "1,000,000 hosts"),
        (",".join([MILLION_HOSTS] * 1000), "1,000,000 hosts"),
        (f"n[{','.join(['1-1000000'] * 1000)}]", "1,000,000 hosts"),
        (MILLION_HOSTS + ",another", "1,000,000 hosts"),
        ("r[1-1000000]n[1-1000000]", "is not a hostlist"),
        ("n" * 100_000 + "[1-1000000]", "255 characters"),
    ],
    ids=["range", "names", "ranges", "plain", "brackets", "long name"],
)
def test_a_larger_hostlist_is_refused(capped, text, refusal):
    raw = capped.start().raw()
    assert refusal in capped.refusal("hostlist", "--count", text)
    assert refusal in capped.refusal("submit", f"--requires=host:{text}", "true")
    assert refusal in raw.submit(jobspec(system={"constraints": {"hostlist": [text]}}))["error"]
    assert refusal in raw.ask("ListJobs", constraint={"hostlist": [text]}, limit=1)["error"]
    assert refusal in raw.ask("DrainNodes", targets=text, reason="", mode="new")["error"]


def test_the_hosts_that_jobs_require_are_never_expanded(capped):
    raw = capped.start().raw()
    for number in range(50):
        constraint = {"not": [{"hostlist": [f"r{number}x{n}n[1-1000000]" for n in range(100)]}]}
        job = raw.submit(jobspec(["true"], {"constraints": constraint}), urgency=16)["first"]
    assert capped.hr.instance.job(job).wait().returncode == 0


def test_the_hostlists_of_a_listing_count_together(capped):
    raw = capped.start().raw()
    assert raw.ask("ListJobs", constraint={"hostlist": [MILLION_HOSTS]}, limit=1)["rows"] == []
    for many in (
        {"hostlist": [MILLION_HOSTS] * 1000},
        {"or": [{"hostlist": [MILLION_HOSTS]}] * 150},
    ):
        assert "1,000,000 hosts" in raw.ask("ListJobs", constraint=many, limit=1)["error"]


def test_a_constraint_may_have_200_terms_16_levels_deep(capped):
    raw, term = capped.start().raw(), {"ranks": ["0"]}

    def deep(levels):
        return {"and": [deep(levels - 1)]} if levels else term

    for inside, past in ((deep(16), deep(28)), ({"or": [term] * 199}, {"or": [term] * 100_000})):
        assert "first" in raw.submit(jobspec(system={"constraints": inside}))
        assert "rows" in raw.ask("ListJobs", constraint=inside, limit=1)
        assert "200 terms, 16" in raw.submit(jobspec(system={"constraints": past}))["error"]
        assert "200 terms, 16" in raw.ask("ListJobs", constraint=past, limit=1)["error"]
    capped("submit", "--requires=" + "(" * 16 + "rank:0" + ")" * 16, "true")
    for query in ("(" * 50_000 + "a" + ")" * 50_000, "not " * 25_000 + "a"):
        assert "16 levels" in capped.refusal("submit", f"--requires={query}", "true")
    assert "200 terms" in capped.refusal("submit", *["--requires=rank:0"] * 1000, "true")


def test_an_affinity_map_may_name_a_million_ids(capped):
    raw = capped.start().raw()

    def submit(entries):
        return raw.submit(
            jobspec(system={"shell": {"options": {"cpu-affinity": f"map:{entries}"}}})
        )

    assert "first" in submit("0-499999;0x" + "f" * 125_000)
    for entries in (";".join(["0-999999"] * 10_000), ";".join(["0x" + "f" * 250_000] * 100)):
        assert "1,000,000 ids" in submit(entries)["error"]


def test_an_sbatch_array_has_the_limit_of_cc(capped):
    code = (
        "from headrace.compat.slurm.jobs.directives import read_sbatch; "
        "print(*read_sbatch({!r} * 1000).given.values())"
    )
    assert capped.python(code.format("#SBATCH --array=1-10000000\n")) == "1-10000000\n"
    for array, limit in (
        ("1-999999999", "10,000,000 ids"),
        (",".join(["1-9000000"] * 1000), "10,000,000 ids"),
        ("1-19999999:2", "1,000,000 ids"),
    ):
        script = f"#!/bin/sh\n#SBATCH --array={array}\ntrue\n"
        assert limit in capped.refusal("batch", "--dry-run", input=script)


def test_a_trace_may_unzip_to_1_gib(capped):
    trace = capped.hr.cwd / "trace.swf.gz"
    job = gzip.compress(b"1 0 0 10 2 -1 -1 2 20 -1 1 3 1 1 1 1 -1 -1\n")
    comment = gzip.compress(b";" + b" " * 2**24 + b"\n")
    trace.write_bytes(job + comment * 4)
    capped("simulate", trace)
    trace.write_bytes(job + comment * 1000)
    assert "1 GiB" in capped.refusal("simulate", trace)
