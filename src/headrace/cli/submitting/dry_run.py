"""`--dry-run`: checks a jobspec as far as that needs no instance, and prints it."""

import json

from headrace.cli.console import warn
from headrace.model.jobspec.parts import JobspecParts, join_jobspec


def print_jobspec(parts: JobspecParts) -> None:
    # Only a dry run pays for importing these.
    from headrace.model.jobspec.check import check_jobspec
    from headrace.model.jobspec.shell_options import check_launch_settings

    document = join_jobspec(parts)
    for warning in check_jobspec(document):
        warn(warning)
    check_launch_settings(document)
    print(json.dumps(document))
