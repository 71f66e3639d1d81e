"""How the job of an `Executor`'s call is told from others."""

from headrace.formats.tree import Tree, get_path

CALL_FILE = "headrace-call"  # the file of the jobspec that holds a call, unless that is small


def is_call(system: Tree) -> bool:
    """Takes the jobspec's `attributes.system`. Version 0.1 named no interpreter."""
    files = system.get("files", {})
    return bool(get_path(system, "shell.options.interpreter")) or CALL_FILE in files
