"""The manual's examples run as they are printed, and it names every configuration key."""

import re
import shlex
import subprocess
from typing import NamedTuple

import msgspec
import pytest

from headrace.cli.console import Parser
from headrace.cli.main import COMMANDS, module_of
from headrace.config.settings import Config, parse_config

from support.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(<!-- not run: .+? -->\n+)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
SHELL = ("sh", "bash", "console")
END_OF_COMMAND = "\x1e"


class Block(NamedTuple):
    runs: bool
    language: str
    text: str


def blocks(page, *languages):
    found = (Block(not mark, *rest) for mark, *rest in BLOCK.findall(page.read_text()))
    return [block for block in found if block.language in languages]


def steps(block):
    """Each command with the output that is shown for it."""
    if block.language == "python":
        return [(f"python -c {shlex.quote(block.text)}", "")]
    if block.language != "console":
        return [(block.text, "")]
    found = re.findall(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE)
    # CI itself installs the package and runs the make targets.
    return [step for step in found if not step[0].startswith(("make ", "pip ", ".ci/"))]


def steps_to_run(page):
    # test_python_pages.py runs these, and checks what they print.
    languages = SHELL if page.name in ("python.md", "executor.md") else (*SHELL, "python")
    return [step for block in blocks(page, *languages) if block.runs for step in steps(block)]


def pages(having):
    return pytest.mark.parametrize("page", list(filter(having, PAGES)), ids=lambda page: page.name)


def commands(group=COMMANDS, words=()):
    for name, entry in group.items():
        yield from commands(entry, (*words, name)) if isinstance(entry, dict) else [(*words, name)]


def flags_of(words):
    parser = Parser("headrace", "")
    module_of(list(words)).configure(parser)
    return [action.option_strings for action in parser._actions if action.option_strings]


@pages(steps_to_run)
def test_the_examples_run(hr, page):
    todo = steps_to_run(page)
    script = "".join(f"{command}\necho {END_OF_COMMAND}\n" for command, _ in todo)
    for name in set(re.findall(r"(?<![\w./{])\./([\w.-]+)", script)):
        (hr.cwd / name).write_text("#!/bin/sh\n")
        (hr.cwd / name).chmod(0o755)
    stand_ins = hr.root / "bin"
    stand_ins.mkdir()
    (stand_ins / "mail").symlink_to("/bin/true")
    hr.env["PATH"] = f"{stand_ins}:{hr.env['PATH']}"
    hr.start("--test-size=4", "--test-cores=4", "--test-gpus=1")
    done = subprocess.run(
        ["bash", "-e", "-c", script],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=hr.env,
    )
    outputs = done.stdout.split(END_OF_COMMAND + "\n")[:-1]
    assert done.returncode == 0, f"{todo[len(outputs)][0]}\n{done.stderr}"
    assert "Traceback" not in done.stderr
    for (command, shown), output in zip(todo, outputs, strict=True):
        assert output == shown or not shown, command


@pages(lambda page: any(not block.runs for block in blocks(page, *SHELL)))
def test_the_examples_that_cannot_run_here_name_real_commands_and_flags(page):
    text = "".join(block.text for block in blocks(page, *SHELL) if not block.runs)
    for line in re.findall(r"(?:^|[ (])headrace (?!-)((?:(?! headrace )[^#)\n])*)", text, re.M):
        words = line.split()
        name = next((name for name in commands() if tuple(words[: len(name)]) == name), None)
        assert name, line
        own = re.split(r" \./| -- ", line)[0]
        known = {flag for flags in flags_of(name) for flag in flags}
        assert set(re.findall(r"(?<= )--[\w-]+", own)) <= known, line


def configurations(page):
    texts = (block.text for block in blocks(page, "toml"))
    return [text for text in texts if not text.startswith(("[project", "[formats"))]


@pages(configurations)
def test_the_configurations_are_valid(page):
    assert all(map(parse_config, configurations(page)))


def test_the_configuration_page_has_every_key():
    text = (ROOT / "docs/configuration.md").read_text()
    sections = [f.type for f in msgspec.structs.fields(Config) if isinstance(f.type, type)]
    keys = [f.encode_name for s in sections if s is not dict for f in msgspec.structs.fields(s)]
    assert [key for key in keys if not re.search(rf"(`|^|# |\[){key}(?![\w-])", text, re.M)] == []
