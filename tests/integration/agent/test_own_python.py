"""A job's variables reach its programs, and never the Python that Headrace runs for it."""

import pytest


@pytest.fixture
def hostile(hr):
    """Each of these alone would stop a Python, or make it talk."""
    (hr.cwd / "lib").mkdir()
    (hr.cwd / "lib/json.py").write_text("raise SystemExit('the wrong json')")
    return {
        "PYTHONPATH": f"{hr.cwd}/lib",
        "PYTHONHOME": "/no/such/home",
        "PYTHONVERBOSE": "1",
        "LD_PRELOAD": "/no/such/library.so",
    }


def as_flags(variables):
    return [f"--env={name}={value}" for name, value in variables.items()]


def parsed(text):
    return dict(entry.split("=", 1) for entry in text.split("\0") if entry)


def test_a_nested_instance_passes_them_to_its_program_and_no_others(hr, hostile):
    hr.start("--test-size=2", env={"ONLY_MANAGER": "1", "PYTHONOPTIMIZE": "0"})
    flags = "--env=-*", "--env=SANDBOX", "--env=ODD=a\udcffb", *as_flags(hostile)
    done = hr("alloc", "-N2", *flags, "/usr/bin/env", "-0", text=False)
    seen = parsed(done.stdout.decode(errors="surrogateescape"))
    theirs = {k: v for k, v in seen.items() if not k.startswith(("HEADRACE_", "FLUX_", "CUDA_"))}
    assert theirs == hostile | {"SANDBOX": str(hr.root), "ODD": "a\udcffb"}
    assert not any("HIDDEN" in name for name in seen)
    assert len(done.stderr.splitlines()) == 1  # the loader's complaint, about `env` alone


def test_a_batch_script_sees_them_and_can_still_use_flux(hr, hostile):
    del hostile["LD_PRELOAD"]
    script = 'eval "$COMPAT"; PYTHONPATH=$PYTHONPATH:$PWD/lib flux run printenv PYTHONHOME'
    compat = {"COMPAT": hr("compat", "env").stdout}
    job = hr("batch", "-n1", "--output=out", *as_flags(hostile), "--wrap", script, env=compat)
    hr("job", "status", job.stdout.strip())
    assert (hr.cwd / "out").read_text() == "/no/such/home\n"


def test_an_on_end_command_sees_them(hr, hostile):
    (hr.cwd / "lib/json.py").rename(hr.cwd / "later")
    notify = "--on-end=printenv PYTHONPATH HEADRACE_END_RESULT > told"
    hr.start()
    hr.submit(notify, "mv", "later", "lib/json.py", env={"PYTHONPATH": hostile["PYTHONPATH"]})
    hr("queue", "drain")
    assert (hr.cwd / "told").read_text().split() == [hostile["PYTHONPATH"], "COMPLETED"]
