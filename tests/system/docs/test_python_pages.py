"""The manual's examples are run as they are printed."""

import re
import subprocess
import sys
import tomllib

import pytest

import headrace
from headrace.config.settings import Settings, read_settings

from support.paths import ROOT


def first_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1]


def test_the_python_example(hr):
    program = [sys.executable, "-W", "error", "-c", first_block("python.md", "python")]
    done = subprocess.run(program, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("COMPLETED all done\n\n", "")


@pytest.mark.parametrize(
    ("page", "word"),
    [("executor.md", "with_options"), ("executor.md", "preload"), ("python.md", "asyncio")],
)
def test_an_example_prints_what_its_comments_say(hr, page, word):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    (block,) = (block for block in blocks if word in block)
    done = subprocess.run(
        [sys.executable, "-X", "dev", "-c", block], capture_output=True, text=True
    )
    assert (done.stdout.splitlines(), done.stderr) == (re.findall(r"  # (.*)", block), "")


def test_the_configuration_shown_is_the_default():
    config = tomllib.loads(first_block("configuration.md", "toml"))
    assert read_settings({"config": config}) == Settings()


def test_every_public_name_loads_and_has_a_docstring():
    for name in set(headrace.__all__) - {"__version__"}:
        assert getattr(headrace, name).__doc__, name
