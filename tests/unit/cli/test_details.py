"""The fields of `jobs` that come from the jobspec, a job's parameters, and `--csv`."""

import csv
import io
import pickle
from contextlib import closing
from pathlib import Path

import pytest

from headrace import FormatError, Jobspec
from headrace.server.handlers import details as handler
from headrace.store.database import Database

from support.damage import repaired

MIB = 2**20


@pytest.fixture
def hr(simulated):
    return simulated.start("--test-size=2", "--test-cores=4", "--test-gpus=2")


def listed(hr, fields, *more):
    return hr("jobs", "-an", "--sort=id", "-o", fields, *more).stdout.splitlines()


def table(hr, *more):
    return list(csv.reader(io.StringIO(hr("jobs", "--csv", "--sort=id", *more).stdout)))


def test_copies_can_be_told_apart(hr):
    flags = "--cc=0-1", "--urgency=hold", "--cwd=/tmp", "--output={cc}.{{id}}.{{node.name}}"
    a, b = hr.submit(*flags, "sh", "-c", "echo {cc} {{id.dec}}").split()
    number = hr.info(a)["id"]
    assert listed(hr, "{cc}|{output}|{command}") == [
        f"0|/tmp/0.{a}.{{{{node.name}}}}|sh -c 'echo 0 {number}'",
        f"1|/tmp/1.{b}.{{{{node.name}}}}|sh -c 'echo 1 {number + 1}'",
    ]
    heading = hr("jobs", "-o", "commands").stdout.splitlines()[0]
    assert heading.split() == ["JOBID", "NAME", "CC", "ST", "TIME", "OUTPUT", "COMMAND"]
    assert hr("pgrep", "-no", "{cc}", "sh").stdout == "0\n1\n"
    assert hr.json("jobs", "--attrs=cc", b) == {"id": number + 1, "jobid": b, "cc": 1}
    assert '"cc": 1' in hr("job", "list", "--attrs=cc").stdout


@pytest.mark.parametrize(
    ("options", "mem", "asked", "got"),
    [
        ({}, None, 0, 0),
        ({"ntasks": 2, "mem": "10M", "gpus_per_task": 1}, 10 * MIB, 2, 2),
        ({"ntasks": 3, "gpus_per_task": 0.1}, None, 0.3, 0.3),
        ({"ntasks": "1-3", "gpus_per_task": 1}, None, 1, 3),
        ({"nodes": 1}, None, 0, 2),
    ],
)
def test_memory_is_for_a_slot_and_gpus_are_counted_as_cores_are(hr, options, mem, asked, got):
    job = hr.sh("true", urgency="hold", **options)
    assert (job.info().mem, job.info().ngpus) == (mem, asked)
    job.set_urgency("default")
    info = job.wait(details=True)
    assert (info.mem, info.ngpus) == (mem, got)


def test_an_update_shows_while_the_job_waits_and_after_its_end(hr):
    job = hr.sh("true", urgency="hold", mem="10M")
    hr("update", job.id, "mem=30M", "gpus-per-task=1")
    assert listed(hr, "{mem} {ngpus}") == [f"{30 * MIB} 1"]
    job.set_urgency("default")
    job.wait()
    assert listed(hr, "{mem} {ngpus}") == [f"{30 * MIB} 1"]


def test_memory_that_was_sized_automatically_shows_after_the_end(hr):
    gate = hr.gate()
    job = hr.sh(gate.wait, mem="auto")
    job.wait_event("start")
    running = job.info().mem
    gate.open()
    assert job.wait(details=True).mem == running > 0


def test_details_are_fetched_only_on_request(hr, monkeypatch):
    job = hr.sh("true", params={"seed": 1})
    with monkeypatch.context() as patch:
        patch.delattr(handler, "DetailReader")
        (info,) = hr.instance.wait([job])
        for flags in ([], ["-o", "long"], ["--attrs=name"], ["-o", "{metrics.loss}"]):
            hr("jobs", "-a", *flags)
    with pytest.raises(AttributeError, match="details=True"):
        _ = info.command
    (waited,) = hr.instance.wait([job], details=True)
    assert waited == info and pickle.loads(pickle.dumps(waited)).params == {"seed": 1}
    assert hr.instance.jobs(ids=[job.id], details=True)[0].command == ["sh", "-c", "true"]
    chosen = hr.instance.select(["name", "params", "cc"], ids=[job.id])
    assert list(chosen) == [{"id": job.id, "name": "sh", "params": {"seed": 1}}]


def test_large_details_come_in_several_replies(hr, monkeypatch):
    monkeypatch.setattr(handler, "_REPLY_BYTES", 5000)
    hr.submit("--cc=1-250", "--urgency=hold", "echo", "{cc}")
    assert listed(hr, "{cc} {command}") == [f"{n} echo {n}" for n in range(1, 251)]


def test_a_row_stays_with_its_job_through_a_rerun(hr):
    (hr.cwd / "t.csv").write_text("sample,dose,,dose\nb c,10,x,y\na,9,,\n")
    hr("bulksubmit", "--table=t.csv", "--param=batch=007", "false", "{sample}")
    hr.instance.drain()
    rerun = hr.instance.wait(hr.instance.rerun_failed().values(), details=True)
    assert rerun[0].params == {"sample": "b c", "dose": "10", "2": "x", "3": "y", "batch": "007"}
    by_dose = hr("jobs", "-an", "--sort=params.dose", "-o", "{params.sample}").stdout
    assert by_dose.splitlines() == ["a", "a", "b c", "b c"]


def test_inputs_are_kept_by_number_unless_they_are_named(hr):
    hr("bulksubmit", "echo", "{0}", "{1}", ":::", "a b", ":::", "1", "2")
    hr("bulksubmit", "--param=size={}", "echo", "{}", ":::", "3")
    assert listed(hr, "{params}") == ["0='a b' 1=1", "0='a b' 1=2", "size=3"]


def test_parameters_from_python_are_part_of_the_jobspec_but_not_of_its_template(hr):
    given = [{"lr": 0.1 * n, "layers": (8, n), "data": Path("/d")} for n in range(3)]
    jobspecs = [Jobspec.from_command(["true"], params=params) for params in given]
    assert Jobspec(jobspecs[0].to_dict()) == jobspecs[0] != jobspecs[1]
    jobs = hr.instance.submit_many([*jobspecs, Jobspec.from_command(["true"])])
    expected = {"lr": 0.1, "layers": [8, 1], "data": "/d"}
    assert jobs[1].info().params == jobs[1].jobspec()["attributes"]["system"]["params"] == expected
    assert listed(hr, "{params.lr:.1f}{params.layers}")[2:] == ["0.2[8,2]", ""]


@pytest.mark.parametrize("params", [["a"], {"a": float("nan")}, {"a": object()}])
def test_parameters_must_be_json(params):
    with pytest.raises(FormatError, match="params"):
        Jobspec.from_command(["true"], params=params)


def test_csv_is_a_table_of_results(hr):
    gate = hr.gate()
    done = hr.sh(gate.wait, params={"lr": -0.5, "note": 'a,"b"\nc'})
    done.wait_event("start")
    done.report_metrics({"loss": -1e-9})
    gate.open()
    done.wait()
    held = hr.sh("true", urgency="hold", params={"seed": 0})
    heading, *rows = table(hr)
    first, second = (dict(zip(heading, row, strict=True)) for row in rows)
    assert heading[:6] == ["id", "name", "params.lr", "params.note", "params.seed", "metrics.loss"]
    assert rows[0][:6] == [str(done.id), "sh", "-0.5", 'a,"b"\nc', "", "-1e-09"]
    assert rows[1][:6] == [str(held.id), "sh", "", "", "0", ""]
    assert float(first["runtime"]) > 0 and first["returncode"] == "0"
    assert second["runtime"] == second["returncode"] == "" and "cc" not in heading

    assert table(hr, "-o", "cc,metrics") == [["cc", "metrics.loss"], ["", "-1e-09"], ["", ""]]
    assert table(hr, "-nf", "pending", "-o", "{name:>9} {t_run!D}") == [["sh", ""]]
    assert "no field 'nmae'; did you mean name" in hr.refusal("jobs", "--csv", "-o", "nmae")
    assert "--csv does not go" in hr("jobs", "--csv", "--json", status=None).stderr


def test_csv_has_every_job_and_the_columns_of_the_last(hr):
    hr.submit("--cc=1-1001", "--urgency=hold", "true")
    hr.submit("--urgency=hold", "--param=late=1", "true")
    heading, *rows = list(csv.reader(io.StringIO(hr("jobs", "--csv").stdout)))
    assert len(rows) == 1002 and rows[-1][heading.index("params.late")] == "1"
    assert len(table(hr, "-c", "1000")) == 1001


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *((text, "'" + text) for text in ("=1+1", "+A1", "-2+3", "@SUM(1)", " =1", "\n=1", "-")),
        ("\t=1", "'\t=1"),
        ("a\r=1\x1b", "a\\r=1\\x1b"),
        ("caf\udce9", "caf\\xe9"),
        *((text, text) for text in ("-3", "+1.5e-3", "-0,5", "a=1", "007", "a\xa0\u200db")),
    ],
)
def test_no_cell_is_a_formula_and_numbers_stay(hr, text, cell):
    hr.sh("true", params={text: text})
    heading, row = table(hr, "-o", "params")
    assert row == [cell] and heading[0].startswith("params.")


def test_a_spreadsheet_that_splits_at_semicolons_finds_no_formula_either(hr):
    hr.sh("true", params={"a;=1": "b\t=1"})
    assert hr("jobs", "--csv", "-o", "params").stdout == '"params.a;=1"\n"b\t=1"\n'


def test_a_rerun_with_other_resources_keeps_the_parameters(hr):
    job = hr.submit("--cc=3", "--param=seed={cc}", "--mem=10M", "false")
    hr.instance.drain()
    hr("rerun", "--mem=20M", job)
    hr.instance.drain()
    assert listed(hr, "{cc} {params} {mem}") == [f"3 seed=3 {10 * MIB}", f"3 seed=3 {20 * MIB}"]


def test_parameters_go_with_a_purge_and_a_repair_drops_damaged_ones(make_model):
    model = make_model(cores=1)
    model.start()
    ids = purged, damaged, sound = model.submit_many(3)
    model.store.jobspecs.params.add((job, {"n": 1}) for job in ids)
    model.drain()
    model.store.purge.remove_jobs([purged])
    model.database.write("""UPDATE params SET body = '{"n":2}' WHERE job = ?""", (damaged,))
    model.database.commit()
    assert model.store.jobspecs.params.of_all(ids) == {sound: {"n": 1}}
    model.close()
    assert "the parameters of some jobs" in str(repaired(model.database.path).first)
    with closing(Database(model.database.path)) as database:
        assert database.read("SELECT job FROM params").fetchall() == [(sound,)]


def test_the_row_of_a_job_that_was_rerun_names_its_replacement(hr):
    old = hr.sh("true").wait().id
    assert "rerun_as" not in table(hr)[0]
    new = hr.instance.rerun(old)[old].id
    heading, *rows = table(hr)
    assert [row[heading.index("rerun_as")] for row in rows] == [str(new), ""]
    assert hr.info(old)["rerun_as"] == str(new) and hr.instance.job(old).info().rerun_as == new


def test_a_mistaken_format_or_metric_is_refused_with_the_cure(hr):
    assert "fields go in braces" in hr.refusal("jobs", "-o", "id,command")
    job = hr.sh("sleep 99")
    job.wait_event("start")
    assert "use up to 64 letters" in hr.refusal("job", "metric", job.id, "val/loss=1")
    assert "it is built in" in hr.refusal("job", "metric", job.id, "failed=1")
