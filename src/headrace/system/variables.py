"""The environment variables by which a program finds the instances around it."""

from collections.abc import Mapping

PARENTS_VARIABLE = "HEADRACE_PARENT_URIS"  # the enclosing instances, the nearest first
ID_PATH_VARIABLE = "HEADRACE_ID_PATH"  # the ids of the jobs that they lie in
WARNING_VARIABLE = "HEADRACE_WARNING_SIGNAL"  # one that a batch script's jobs get by themselves
# From `compat env`: the Python that has Headrace. Where it is set, FLUX_URI is ours to set too.
COMPAT_VARIABLE = "HEADRACE_PYTHON"


def pointed_at(uri: str | None, environment: Mapping[str, str]) -> dict[str, str]:
    """A copy in which commands and Flux's clients use that instance, or with None no URI."""
    names = ["HEADRACE_URI", "FLUX_URI"] if COMPAT_VARIABLE in environment else ["HEADRACE_URI"]
    others = {name: value for name, value in environment.items() if name not in names}
    return others | (dict.fromkeys(names, uri) if uri else {})
