"""What a task inherits: variables, directory, limits, descriptors and files."""

import os
import resource
import sys
from pathlib import Path

import pytest

from support.harness import await_lines


def variables(hr, *flags, env):
    printed = hr("run", *flags, "/usr/bin/env", "-0", env=env).stdout
    return dict(entry.split("=", 1) for entry in printed.split("\0") if entry)


def test_a_job_gets_its_submitters_variables_and_not_the_managers(hr):
    hr.start(env={"ONLY_MANAGER": "1"})
    seen = variables(hr, env={"MINE": "a b\nc=d", "EMPTY": "", "FLUX_JOB_CC": "9"})
    assert (seen["MINE"], seen["EMPTY"], seen["HEADRACE_ATTEMPT"]) == ("a b\nc=d", "", "1")
    assert not {"ONLY_MANAGER", "FLUX_JOB_CC"} & seen.keys()
    assert seen["HEADRACE_URI"] == hr.instance.uri
    assert hr.instance.job(seen["FLUX_JOB_ID"]) == hr.instance.last()[0]


def test_environment_rules_apply_in_order(hr):
    (hr.cwd / "rules").write_text("-T_*\nT_C=from file\n")
    given = {"T_A": "a", "T_B": "b"}
    for flags, expected in {
        ("--env=-*", "--env=T_A"): {"T_A": "a"},
        ("--env-remove=T_A",): {"T_B": "b"},
        ("--env=-/^T_[AB]/",): {},
        ("--env=T_A=$T_B:${T_A}",): {"T_A": "b:a", "T_B": "b"},
        ("--env-file=rules",): {"T_C": "from file"},
        ("--env=-T_*", "--env=T_R={{task.id}}/{{size}}"): {"T_R": "0/1"},
    }.items():
        seen = variables(hr, *flags, env=given)
        assert {key: seen[key] for key in seen if key.startswith("T_")} == expected, flags


def test_programs_are_found_by_the_jobs_own_path_and_directory(hr):
    (hr.cwd / "bin").mkdir()
    script = hr.cwd / "bin/tool"
    script.write_text("echo no interpreter line in $(pwd -P)\n")
    script.chmod(0o755)
    hr.start()
    assert str(hr.cwd) in hr("run", f"--env=PATH={script.parent}:$PATH", "tool").stdout
    assert hr("run", "--cwd=bin", "./tool").stdout.endswith(f"{script.parent}\n")


def test_a_task_has_only_its_three_descriptors(hr):
    assert hr("run", "sh", "-c", "ls /proc/$$/fd; true").stdout.split() == ["0", "1", "2"]


def test_files_that_a_job_makes_follow_the_users_umask(hr):
    before = os.umask(0o022)
    try:
        hr("run", "--output=out", "touch", "made")
    finally:
        os.umask(before)
    assert [(hr.cwd / name).stat().st_mode & 0o777 for name in ("out", "made")] == [0o644] * 2


@pytest.mark.parametrize(
    ("name", "flag", "value", "unit"),
    [("nofile", "n", 99, 1), ("stack", "s", 2**22, 1024), ("as", "v", 2**34, 1024)],
)
def test_a_job_gets_its_submitters_soft_limit(hr, name, flag, value, unit):
    hr.start()
    show = "sh", "-c", f"ulimit -S{flag}; ulimit -H{flag}"
    soft, hard = hr("run", *show).stdout.split()
    lowered = ["prlimit", f"--{name}={value}:"]
    assert hr("run", *show, prefix=lowered).stdout.split() == [str(value // unit), hard]
    assert hr("run", f"--rlimit={name}={value}", *show).stdout.split() == [str(value // unit), hard]
    assert hr("run", f"--rlimit=-{name}", *show, prefix=lowered).stdout.split() == [soft, hard]


def test_a_tight_limit_binds_the_job_and_not_the_agent(hr):
    agent = hr.agent_pid()
    limits = resource.prlimit(agent, resource.RLIMIT_AS)
    greedy = hr.instance.submit([sys.executable, "-c", "bytes(2**30)"], rlimits={"as": 2**28})
    assert greedy.wait().returncode == 1
    assert "MemoryError" in greedy.output("stderr")
    assert hr.instance.submit(["true"], rlimits={"nofile": 5}).wait().success
    assert resource.prlimit(agent, resource.RLIMIT_AS) == limits


def test_an_address_space_limit_changes_nothing_else_about_a_task(hr):
    # glibc ignores its own signals, 32 and 33, in what it spawns.
    spawn = "import os, sys; os.waitpid(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)"
    hr.start(prefix=[sys.executable, "-c", spawn])
    ignored = "$(grep ^SigIgn /proc/$$/status)"
    script = f"env | grep -v -e ^FLUX_JOB_ -e _TAG= | sort; echo {ignored}; exit 3"
    env = {"PATH": os.defpath, "ODD": "\udcff"}
    plain, limited = (hr.sh(script, env=env, rlimits=rlimits) for rlimits in ({}, {"as": 2**34}))
    assert plain.wait().returncode == limited.wait().returncode == 3
    assert limited.output() == plain.output()
    assert hr.instance.submit(["./absent"], rlimits={"as": 2**34}).wait().returncode == 127


def test_each_job_has_an_empty_private_tmpdir_that_goes_with_it(hr):
    script = "cd $FLUX_JOB_TMPDIR; stat -c %a .; ls -A; mkdir d; touch d/f; chmod 0 d; pwd"
    for _ in range(2):
        mode, path = hr("run", "sh", "-c", script).stdout.split()
        assert mode == "700"
        assert not os.path.exists(f"{path}/d")


def test_jobs_side_by_side_have_different_tmpdirs(hr):
    hr.start("--test-size=1", "--test-cores=2")
    first, second = (hr.sh("echo $FLUX_JOB_TMPDIR; exec sleep 999") for _ in range(2))
    assert await_lines(first) != await_lines(second)


def test_added_files_are_carried_as_they_were_at_submit(hr):
    (hr.cwd / "data").write_bytes(b"\0\xff\n")
    (hr.cwd / "tool").write_text('#!/bin/sh\ncd "$FLUX_JOB_TMPDIR"; cat renamed\n')
    (hr.cwd / "tool").chmod(0o755)
    job = hr.submit("--urgency=0", "--add-file=tool", "--add-file=renamed=data", "{{tmpdir}}/tool")
    (hr.cwd / "data").unlink()
    hr("job", "urgency", job, "default")
    assert hr("job", "attach", job, text=False).stdout == b"\0\xff\n"


def test_peak_memory_and_cpu_time_are_each_jobs_own(hr):
    work = "import time; b = b'x' * 2**27\nwhile time.process_time() < 0.3: pass"
    heavy = hr.sh(f'{sys.executable} -c "{work}"; true').wait()
    light = hr.instance.submit(["true"]).wait()
    assert 2**27 <= heavy.max_rss < 2**28
    assert heavy.cpu_time >= 0.29 > light.cpu_time
    assert light.max_rss < 2**27


def test_the_peak_memory_of_a_tiny_job_reads_no_higher_than_the_agents(hr):
    max_rss = hr.instance.submit(["true"]).wait().max_rss
    status = Path(f"/proc/{hr.instance.uptime()['agents'][0]['pid']}/status").read_text()
    agents_peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
    assert 0 < max_rss < agents_peak + 2**22  # the kernel's two counts differ a little
