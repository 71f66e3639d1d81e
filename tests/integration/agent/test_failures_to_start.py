"""A job that cannot start fails, and the message names the path."""

import pytest


@pytest.mark.parametrize(
    ("arguments", "status", "named"),
    [
        (["no-such-program"], 127, "no-such-program"),
        (["./absent/program"], 127, "./absent/program"),
        (["./plain"], 126, "./plain"),
        (["./directory"], 126, "./directory"),
        (["--output=absent/out", "true"], 1, "absent/out"),
        (["--error=absent/err", "true"], 1, "absent/err"),
        (["--output=directory", "true"], 1, "directory"),
        (["--input=absent.txt", "cat"], 1, "absent.txt"),
        (["--cwd=absent", "true"], 1, "work/absent"),
        (["--cwd=plain", "true"], 1, "work/plain"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_run_names_what_was_missing(hr, arguments, status, named):
    (hr.cwd / "plain").touch()
    (hr.cwd / "directory").mkdir()
    assert named in hr.refusal("run", *arguments, status=status)
    assert hr.instance.last()[0].info().result == "FAILED"
    assert hr.sh("true", nodes=1).wait().success


def test_a_directory_deleted_while_the_job_is_pending(hr):
    (doomed := hr.cwd / "doomed").mkdir()
    job = hr.sh("true", cwd=doomed, urgency="hold")
    doomed.rmdir()
    job.set_urgency("default")
    assert str(doomed) in hr.refusal("job", "attach", job.id)
    assert job.info().result == "FAILED"


def test_a_script_whose_interpreter_is_missing(hr):
    (hr.cwd / "script").write_text("#!/absent/python\n")
    (hr.cwd / "script").chmod(0o755)
    assert "interpreter" in hr.refusal("run", "./script", status=127)


@pytest.mark.parametrize(
    "options", [["--output=x"], ["-l", "--output=x"], ["--error=x"], ["-n2", "--output=x"]], ids=str
)
def test_the_error_is_in_the_output_file_too(hr, options):
    (hr.cwd / "x").write_text("of an earlier run\n")
    hr.refusal("run", *options, "nosuch", status=127)
    (line,) = (hr.cwd / "x").read_text().splitlines()
    assert line.endswith("start failed: nosuch: No such file or directory")


def test_an_argument_too_long_for_the_kernel(hr):
    info = hr.instance.submit(["true", "x" * 2**22]).wait()
    assert info.result == "FAILED"
    assert "too long" in info.exception.note


@pytest.mark.parametrize("path", ["link", "/dev/./stderr", "/dev/fd/10"])
def test_no_path_reaches_a_descriptor_of_the_agent(hr, path):
    (hr.cwd / "link").symlink_to("/dev/stderr")
    assert "it names a descriptor" in hr.refusal("run", f"--output={path}", "echo", "stray")


def test_a_link_to_a_file_is_followed(hr):
    (hr.cwd / "link").symlink_to("file")
    hr("run", "--output=link", "echo", "through")
    assert hr("run", "--input=link", "cat").stdout == (hr.cwd / "file").read_text() == "through\n"


def test_run_warns_of_a_missing_folder_while_its_job_waits(hr):
    run = hr.spawn("run", "--urgency=hold", "--output=log/o", "true")
    assert f"there is no folder {hr.cwd}/log; make it" in run.stderr.readline()
    (hr.cwd / "log").mkdir()
    hr.instance.last()[0].set_urgency("default")
    assert run.wait() == 0


def test_a_single_submit_from_python_warns_of_a_missing_folder(hr):
    with pytest.warns(UserWarning, match="there is no folder"):
        hr.instance.submit(["true"], output=hr.cwd / "log/o")
