"""The flags of the commands that submit: the job options, and those that only a command has."""

from argparse import BooleanOptionalAction

from headrace.cli.console import Parser
from headrace.client.jobspec.options import OPTIONS


def add_job_flags(parser: Parser, slots: bool = False) -> None:
    """With `slots`, the size counts slots and not tasks, as for a job that holds an instance."""
    for option in OPTIONS.values():
        if option.heading:
            add = parser.add_argument_group(option.heading).add_argument
        flags, text = option.flags, option.help
        if slots and option.slot_flag:
            flags, text = [*flags, option.slot_flag], text.replace("task", "slot")
        if option.negation:
            add(option.flag, action=BooleanOptionalAction, help=text)
        elif option.metavar is None:
            add(*flags, action="store_true", help=text)
        else:
            action = "append" if option.repeats else "store"
            add(*flags, metavar=option.metavar, action=action, help=text)

    # The flags below have no Python keyword. They join the table's last group in the help.
    for flag, metavar, prefix in ("--env-remove", "PATTERN", "-"), ("--env-file", "FILE", "^"):
        text = f"the same as --env={prefix}{metavar}"
        add(flag, metavar=metavar, dest="env", action="append", type=prefix.__add__, help=text)
    text = "carry a small file to the job's {{tmpdir}}"
    add("--add-file", metavar="[NAME=]FILE", action="append", help=text)
    add("--urgency", metavar="N", help="0 to 31, or hold (0), default (16) or expedite (31)")
    text = "with `waitable`, the job's result is kept for `job wait`"
    add("--flags", metavar="FLAGS", action="append", help=text)
    add("--dry-run", action="store_true", help="print what would be submitted, and submit nothing")
    add("-v", "--verbose", action="count", default=0, help="say more on stderr")
    add("--quiet", action="store_true", help="print no job ids")
    add("--wait-event", metavar="NAME", help="wait for this event of the job, or for exec.NAME")
    parser.take_command()


def add_bulk_flags(parser: Parser) -> None:
    add = parser.add_argument_group("many jobs").add_argument
    text = "submit a copy for each id, such as 1-100; the id replaces {cc} and is in FLUX_JOB_CC"
    add("--cc", metavar="IDSET", help=text)
    add("--bcc", metavar="IDSET", help="the same as --cc, but without FLUX_JOB_CC")
    add("--throttle", type=int, metavar="N", help="run at most N of the jobs at once")
    text = "cancel the rest once N of the jobs have failed; with --dag, of all the DAG's jobs"
    add("--max-fails", type=int, metavar="N", help=text)
    for flag, text in (
        ("--wait", "wait for the jobs, and exit with their largest exit code"),
        ("--watch", "the same as --wait, and show their output"),
        ("--progress", "show a progress bar"),
        ("--jps", "show jobs per second in the progress bar"),
    ):
        add(flag, action="store_true", help=text)
    add("--log", metavar="FILE", help="write ids, output and messages to FILE")
    add("--log-stderr", metavar="FILE", help="write errors to FILE, apart from the rest of --log")
