"""Jobs that follow one another closely on real cores share the agent's threads, directories and
converted variables. None may see anything of another's."""

import os
import resource

from headrace import Jobspec
from headrace.agent.launch.tmpdirs import TmpDirs, base_of

from support.harness import is_gone

COUNT = 120


def printed(job):
    return b"".join(chunk.data for chunk in job.chunks()).decode()


def run_all(hr, jobspecs):
    jobs = hr.instance.submit_many(jobspecs)
    return jobs, hr.instance.wait(jobs)


def test_each_has_its_own_directory_variables_and_limits(hr):
    script = "echo $FLUX_JOB_ID $(pwd -P) ${OWN-none} $(ulimit -n) $(ulimit -c); "
    script += "grep -zc ^FLUX_JOB_ID= /proc/$$/environ"
    wanted, jobspecs = [], []
    for number in range(COUNT):
        (cwd := hr.cwd / str(number % 3)).mkdir(exist_ok=True)
        own, files = {"OWN": str(number)} if number % 5 else {}, 1000 + number // 7
        environment = {"PATH": os.defpath, "FLUX_JOB_ID": "stale", **own}
        limits = {"nofile": files, "core": 0}
        jobspecs.append(
            Jobspec.from_command(["sh", "-c", script], cwd=cwd, env=environment, rlimits=limits)
        )
        wanted.append([str(cwd), own.get("OWN", "none"), str(files), "0", "1"])
    jobs, _ = run_all(hr, jobspecs)
    for job, words in zip(jobs, wanted, strict=True):
        assert printed(job).split() == [job.id.f58plain, *words]
    hr.sh("true", rlimits={}).wait()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    assert resource.prlimit(hr.agent_pid(), resource.RLIMIT_NOFILE) == (hard, hard)


def test_each_is_bound_to_what_it_was_given_and_blocks_no_signal(hr):
    command = ["grep", "-E", "^(SigBlk|SigIgn|Cpus_allowed_list)", "/proc/self/status"]
    jobs, _ = run_all(hr, [Jobspec.from_command(command)] * COUNT)
    bindings = {}
    for job in jobs:
        _, blocked, _, ignored, _, cpus = printed(job).split()
        assert int(blocked, 16) == int(ignored, 16) & (2**31 - 1) == 0
        core = job.resource_set()["execution"]["R_lite"][0]["children"]["core"]
        assert bindings.setdefault(core, cpus) == cpus
    assert len(set(bindings.values())) == len(bindings)


def test_no_tmpdir_keeps_a_trace_of_an_earlier_job(hr):
    deeds = ("", "touch a", "chmod 755 .", "", "touch a; rm a", "cd /; rmdir $FLUX_JOB_TMPDIR")
    script = "cd $FLUX_JOB_TMPDIR; echo $PWD $(stat -c %a .) $(ls -A); "
    scripts = (script + deeds[number % len(deeds)] for number in range(COUNT))
    jobs, _ = run_all(hr, (Jobspec.from_command(["sh", "-c", text]) for text in scripts))
    seen = [printed(job).split() for job in jobs]
    assert {tuple(rest) for _, *rest in seen} == {("700",)}
    assert len({path for path, _ in seen}) == COUNT
    assert not any(os.path.lexists(path) for path, _ in seen)


def test_one_that_cannot_start_fails_alone_and_says_why(hr):
    for name, text in ("orphan", "#!/no/such/shell\n"), ("bare", "exit 5\n"):
        (hr.cwd / name).write_text(text)
        (hr.cwd / name).chmod(0o755)
    commands = ["true", "true", "./orphan", "true", "./missing", "./bare"] * (COUNT // 6)
    _, infos = run_all(hr, (Jobspec.from_command([word], cwd=hr.cwd) for word in commands))
    assert [info.returncode for info in infos] == [0, 0, 127, 0, 127, 5] * (COUNT // 6)
    assert all("interpreter" in info.exception.note for info in infos[2::6])


def test_what_one_leaves_running_is_gone_when_it_ends(hr):
    scripts = ("setsid sleep 999 & echo $!" if n % 20 == 19 else "" for n in range(COUNT))
    jobs, infos = run_all(hr, (Jobspec.from_command(["sh", "-c", text]) for text in scripts))
    assert all(info.success for info in infos)
    assert all(is_gone(int(printed(job))) for job in jobs[19::20])


def test_tags_name_the_cores_that_a_job_in_line_got(hr):
    jobs, _ = run_all(hr, [Jobspec.from_command(["echo", "{{node.cores}}"])] * COUNT)
    for job in jobs:
        (held,) = job.resource_set()["execution"]["R_lite"]
        assert printed(job).strip() == held["children"]["core"]


def test_a_start_that_is_tried_again_keeps_its_tmpdir(tmp_path):
    tmpdirs = TmpDirs(name := tmp_path.name + str(os.getpid()))
    waiting, ended = (f"{base_of(name)}/{job}.1" for job in (1, 2))
    try:
        for path in waiting, ended:
            tmpdirs.acquire(path, for_guest=False)
        for path in waiting, ended:
            tmpdirs.release(path)
        tmpdirs.acquire(waiting, for_guest=False)
        tmpdirs.set_aside()
        assert os.path.isdir(waiting) and not os.path.exists(ended)
    finally:
        tmpdirs.close()
