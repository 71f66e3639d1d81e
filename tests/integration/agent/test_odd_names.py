"""Locales, bytes that are not UTF-8, and long paths."""

import json
import os

import pytest

ODD = b"caf\xe9 \xff"
LOCALES = {
    "utf-8": {},
    "c": {"LC_ALL": "C"},
    "ascii": {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
}


def test_ids_print_with_a_plain_f_in_the_c_locale(hr):
    assert hr.submit("true").startswith("ƒ")
    job = hr.submit("--wait", "printenv", "FLUX_JOB_ID", env=LOCALES["c"])
    assert job.startswith("f")
    assert hr.instance.job(job).output() == f"{job}\n"
    assert hr("job", "last", env=LOCALES["c"]).stdout == f"{job}\n"
    assert hr("jobs", "-a", env=LOCALES["c"]).stdout.isascii()


@pytest.mark.parametrize("locale", LOCALES.values(), ids=LOCALES)
def test_bytes_arrive_unchanged_and_break_no_listing(hr, locale):
    name = ODD + "é".encode()
    os.mkdir(directory := bytes(hr.cwd) + b"/" + name)
    script = 'printf "%s|%s|%s" "$1" "$ODD" "$(pwd -P)"'
    flags = b"--cwd=" + name, b"--job-name=" + name, b"--output=" + name
    hr("run", *flags, "sh", "-c", script, "sh", name, env=locale | {"ODD": os.fsdecode(name)})
    with open(directory + b"/" + name, "rb") as file:
        assert file.read() == b"|".join([name, name, directory])
    job = hr.instance.last()[0].id
    assert b"caf" in hr("jobs", "-a", "-o", "{name} {cwd}", env=locale, text=False).stdout
    assert json.loads(hr("jobs", "--json", job, env=locale).stdout)["result"] == "COMPLETED"
    assert json.loads(hr("job", "info", job, "jobspec", env=locale).stdout)["tasks"]


def test_a_missing_program_with_an_odd_name_is_reported(hr):
    assert b"caf" in hr("run", ODD, status=127, text=False).stderr


@pytest.mark.parametrize(
    "name", ["d" * 200, os.fsdecode(ODD), "a?b#c%20 d"], ids=["long", "bytes", "uri"]
)
def test_any_state_directory_and_tmpdir_works(hr, name):
    (tmpdir := hr.root / name).mkdir()
    hr.env |= {"HEADRACE_STATE": str(tmpdir / name), "TMPDIR": str(tmpdir)}
    script = "test -d \"$FLUX_JOB_TMPDIR\" && headrace jobs -no '{state}'"
    assert hr("run", "sh", "-c", script).stdout == "RUN\n"
    hr.kill_manager()
    assert hr("jobs", "-ano", "{result}").stdout == "COMPLETED\n"
    assert (tmpdir / name / "headrace.db").exists()
