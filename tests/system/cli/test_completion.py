"""The completion scripts, in the real shells."""

import os
import pty
import shlex
import shutil
import subprocess

import pytest

# What is typed, and the word to which it completes.
CASES = [
    ("headrace bulks", "bulksubmit"),
    ("hr job wait-e", "wait-event"),
    ("headrace submit --time-l", "--time-limit"),
    ("headrace job stats --prom", "--prometheus"),
    ("headrace completion fi", "fish"),
    ("headrace job submit uniq", "unique.yaml"),
    ("headrace run -n 2 ./uniq", "./unique.yaml"),
]


@pytest.fixture
def script(hr, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (hr.cwd / "unique.yaml").touch()
    hr.env |= {"HOME": str(hr.root), "TERM": "dumb"}
    path = hr.root / "_headrace"
    path.write_text(hr("completion", shell).stdout)
    assert not hr.state.exists()
    return path


def typed(hr, command, keys):
    """What an interactive shell writes to the file `said` when these keys are pressed."""
    master, slave = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    with subprocess.Popen(command, env=hr.env, start_new_session=True, **streams) as process:
        os.close(slave)
        try:
            for line in keys:
                shown = b""
                while not shown.endswith((b"ready> ", b"ready> \x1b[?2004h")):
                    shown += os.read(master, 65536)
                os.write(master, line.encode() + b"\n")
                if line == "exit":
                    process.wait()
        finally:
            process.kill()
            os.close(master)
    return (hr.root / "said").read_text().splitlines()


@pytest.mark.parametrize(
    ("shell", "setup"),
    [
        ("bash", "source ~/_headrace"),
        ("zsh", "fpath=(~ $fpath); autoload -U compinit; compinit -u -D"),
        ("zsh", 'autoload -U compinit; compinit -u -D; eval "$(<~/_headrace)"'),
    ],
)
def test_tab_completes(hr, script, shell, setup):
    stand_ins = 'headrace() { echo "${@: -1}" >> ~/said; }; hr() { headrace "$@"; }'
    for name in ".bashrc", ".zshrc":
        (hr.root / name).write_text(f"{setup}\n{stand_ins}\nPS1='ready> '\n")
    said = typed(hr, [shell, "-i"], [*(f"{line}\t" for line, _ in CASES), "exit"])
    assert said == [word for _, word in CASES]


@pytest.mark.parametrize("shell", ["fish"])
def test_fish_completes(hr, script, shell):
    asks = [f"complete -C {shlex.quote(line)}" for line, _ in CASES]
    program = "\n".join([f"source {script}", *asks])
    done = subprocess.run(["fish", "-Nc", program], env=hr.env, capture_output=True, text=True)
    assert done.stderr == ""
    assert [line.split("\t")[0] for line in done.stdout.splitlines()] == [w for _, w in CASES]


def test_another_shell_is_refused(hr):
    assert "csh" in hr.refusal("completion", "csh", status=2)
