"""A job is like the shell that submitted it, and unlike the one that started the manager."""

import json
import os
import shutil
import sys

import pytest

from support.hosts import needs

LIMITS = "sh", "-c", "grep -E 'cpu time|address space|processes|file size|locked' /proc/$$/limits"


def after(commands):
    """A prefix that runs Headrace from a shell which has done this."""
    return ["sh", "-c", f'{commands}; exec "$@"', "sh"]


def modes(hr, *names):
    return [(hr.cwd / name).stat().st_mode & 0o777 for name in names]


def soft_limits(done):
    return {line[4:26].strip(): line[26:].split()[0] for line in done.stdout.splitlines()}


@pytest.mark.parametrize(("managers", "submitters"), [(0o022, 0o077), (0o077, 0o002)])
def test_a_job_and_its_output_have_the_submitters_umask(hr, managers, submitters):
    hr.start(prefix=after(f"umask {managers:o}"))
    (hr.cwd / "old").touch()
    (hr.cwd / "old").chmod(0o640)
    shell = after(f"umask {submitters:o}")
    hr("run", "--output=out", "--error=old", "touch", "made", prefix=shell)
    written_elsewhere = hr("submit", "--dry-run", "touch", "from-file").stdout
    job = hr("job", "submit", input=written_elsewhere, prefix=shell).stdout.strip()
    hr("job", "status", job)
    assert "inherited" not in hr("job", "info", job, "jobspec").stdout
    assert modes(hr, "out", "made", "from-file", "old") == [0o666 & ~submitters] * 3 + [0o640]


def test_a_rerun_keeps_the_first_submitters_umask(hr):
    hr.start()
    job = hr.submit("sh", "-c", "umask >> seen; false", prefix=after("umask 027"))
    hr("queue", "drain")
    hr("rerun", job, prefix=after("umask 0"))
    hr("queue", "drain")
    assert (hr.cwd / "seen").read_text() == "0027\n0027\n"


def test_a_missing_tmpdir_is_made(hr):
    hr.start()
    made = hr("run", "mktemp", env={"TMPDIR": f"{hr.cwd}/gone/too"}).stdout
    assert made.startswith(f"{hr.cwd}/gone/too/") and modes(hr, "gone/too") == [0o700]
    hr("run", "true", env={"TMPDIR": "/proc/cannot/be/made"})


def test_jobs_outlive_the_tmpdir_of_the_managers_shell(hr):
    (theirs := hr.root / ("too-long-for-a-socket" * 3)).mkdir()
    hr.start(env={"TMPDIR": str(theirs)})
    hr("run", "true")
    shutil.rmtree(theirs)
    hr("run", "sh", "-c", "touch $FLUX_JOB_TMPDIR/file")


def test_jobs_that_start_together_keep_their_own_umasks(hr):
    hr.start()
    hr("queue", "stop")
    for umask in ("077", "022", "002"):
        line = f"umask > {umask}.{{cc}}"
        hr.submit(
            "--cc=1-10",
            f"--output=out.{umask}.{{cc}}",
            "sh",
            "-c",
            line,
            prefix=after(f"umask {umask}"),
        )
    hr("queue", "start")
    hr("queue", "drain")
    for umask in ("077", "022", "002"):
        names = [f"{kind}{umask}.{copy}" for kind in ("", "out.") for copy in range(1, 11)]
        assert set(modes(hr, *names)) == {0o666 & ~int(umask, 8)}


def test_no_limit_or_signal_comes_from_the_managers_shell(hr):
    hr.start(prefix=after("ulimit -St 900; ulimit -Sv 9000000; ulimit -Sl 8; trap '' HUP USR1"))
    assert not {"900", "9216000000", "8192"} & {
        *soft_limits(hr("run", "--rlimit=-*", *LIMITS)).values()
    }
    for flags in ([], ["--rlimit=cpu=1"]):  # the second is set up by a forked child
        status = hr("run", *flags, "cat", "/proc/self/status").stdout
        masks = dict(line.split(":\t") for line in status.splitlines() if line.startswith("Sig"))
        assert [int(masks[name], 16) for name in ("SigIgn", "SigBlk")] == [0, 0]


def test_a_job_is_as_nice_as_its_submitter(hr):
    hr.start()
    niceness = os.getpriority(os.PRIO_PROCESS, 0)
    assert int(hr("run", "nice", prefix=["nice", "-n7"]).stdout) == min(19, niceness + 7)
    assert int(hr("run", "nice").stdout) == max(0, niceness)


@needs("ionice", "chrt", "choom")
def test_no_priority_comes_from_the_managers_shell(hr):
    hr.start(prefix=["ionice", "-c3", "chrt", "--batch", "0", "choom", "-n900", "--"])
    shown = hr("run", "sh", "-c", "ionice; chrt -p $$; cat /proc/self/oom_score_adj").stdout
    assert "idle" not in shown and "SCHED_OTHER" in shown and shown.split()[-1] != "900"


def test_a_login_nodes_limits_stay_behind_unless_asked_for(hr):
    hr.start("--test-size=1", config="provider.listen = '127.0.0.1'")
    hr.join("far", prefix=["prlimit", "--cpu=3600:"])  # as srun would pass it on
    login = ["prlimit", "--cpu=3600:", f"--as={2**34}:", "--nproc=4000:", f"--fsize={2**30}:"]

    def seen(host, *flags):
        limits = soft_limits(hr("run", f"--requires=host:{host}", *flags, *LIMITS, prefix=login))
        return {
            name
            for name, value in limits.items()
            if value in ("3600", "4000", f"{2**34}", f"{2**30}")
        }

    assert seen("node0") == {"cpu time", "address space", "processes", "file size"}
    assert seen("far") == seen("far", "--env=A=b", "--rlimit=nofile=99") == {"file size"}
    assert seen("far", "--rlimit=cpu") == {"file size", "cpu time"}
    assert seen("far", f"--rlimit=as={2**34}") == {"file size", "address space"}
    assert (
        hr("run", "--requires=host:far", "nice", prefix=["nice"]).stdout == hr("run", "nice").stdout
    )


@pytest.mark.parametrize("flags", [["--rlimit=cpu=1000"], ["--rlimit=cpu=2"], ["-opty"]])
def test_a_task_is_the_agents_child_with_a_session_and_three_descriptors(hr, flags):
    hr.start()
    tell = "grep ^Name: /proc/$PPID/status; ulimit -St; ls /proc/$$/fd; echo $(cat /proc/$$/stat)"
    _, parent, limit, *rest = hr("run", *flags, "sh", "-c", tell).stdout.split()
    assert (parent, limit) == ("headrace-agent", flags[0].partition("cpu=")[2] or "unlimited")
    assert rest[:3] == ["0", "1", "2"] and rest[3] == rest[3 + 5]  # it leads its session


def test_a_cpu_limit_ends_the_job_and_not_the_agent(hr):
    agent = hr.agent_pid()
    spinner = hr.instance.submit([sys.executable, "-c", "while True: pass"], rlimits={"cpu": 1})
    assert spinner.wait().returncode == 128 + 24
    assert hr.sh("true").wait().success and hr.agent_pid() == agent


def test_a_forked_child_says_why_it_cannot_run_the_program(hr):
    for name, text in (("orphan", "#!/no/such/shell\n"), ("bare", "echo ran\n")):
        (hr.cwd / name).write_text(text)
        (hr.cwd / name).chmod(0o755)
    failed = hr("run", "--rlimit=cpu=2", "./orphan", status=127)
    assert "./orphan: the interpreter that it names is missing" in failed.stderr
    assert hr("run", "--rlimit=cpu=2", "./bare").stdout == "ran\n"


def test_an_impossible_inheritance_is_refused(hr):
    for value in ({"umask": "022"}, {"nice": -5}, {"rlimits": ["core"]}, {"colour": 1}, 3):
        assert "inherited" in hr.refusal("submit", f"-Sinherited={json.dumps(value)}", "true")
