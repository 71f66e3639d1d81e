"""A batch script, from its file to what is stored with the job."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence

from headrace.cli.console import UsageError
from headrace.client.files import read_text
from headrace.errors import FormatError
from headrace.formats.directives import broken_continuations, runnable
from headrace.formats.text import to_bytes

_LOGIN_SHELL = re.compile(r"#!.*\b(?:ba|da|k|z)?sh\s+(?:.*\s)?(?:-[a-z]*l[a-z]*|--login)(?!\S)")
_FIRST_COMMAND = re.compile(r"^[ \t]*(?=[^#\s])", re.MULTILINE)
_SHIMS = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3, "compat")) + os.sep


def read_script(path: str, warn: Callable[[str], None]) -> str:
    if path == "-" and os.isatty(0):
        raise UsageError("name a script, give --wrap and a command, or pipe a script in")
    source, script = "stdin" if path == "-" else path, read_text(path)
    if "\0" in script or not script.strip():
        binary = "is a program, not a script; give --wrap (or, if it is text, save it as UTF-8)"
        raise FormatError(f"{source} {binary if script.strip() else 'is empty'}")
    for line in broken_continuations(script):
        warn(f"{source}: line {line}: spaces follow the backslash, so the line does not continue")
    return script


def as_stored(script: str, first_folders: Sequence[str] = ()) -> bytes:
    """A login shell resets PATH, so its script first puts `headrace` and these folders back.

    So it does with those of `compat env`. That goes on the line of its first command, to keep the
    line numbers and the directives.
    """
    script = runnable(script)
    if _LOGIN_SHELL.match(script.partition("\n")[0]):
        ours = os.path.dirname(shutil.which("headrace") or sys.executable)
        shims = (folder for folder in os.get_exec_path() if folder.startswith(_SHIMS))
        first = dict.fromkeys([*first_folders, *shims])
        folders = [*map(shlex.quote, first), '"$PATH"', shlex.quote(os.path.abspath(ours))]
        if (restore := f"PATH={':'.join(folders)}; ") not in script:
            script = _FIRST_COMMAND.sub(lambda indent: indent[0] + restore, script, count=1)
    return to_bytes(script)
