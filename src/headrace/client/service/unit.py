"""The text of a systemd unit for an instance."""

import glob
import json
import os
from typing import NamedTuple

from headrace.errors import FormatError
from headrace.system.daemon import python_command

_HEADING = "# Written by `headrace service install` for the state in "


class Service(NamedTuple):
    """What the unit passes to its process. Installed units outlive upgrades, so only add fields."""

    state: str
    config: str | None = None
    multi_user: bool = False


def unit_text(service: Service, system: bool, user: str | None = None) -> str:
    """`user` is the account for a system unit to run as, if not root."""
    python, *arguments = python_command("headrace.entry", "service")
    paths = [python, service.state, *filter(None, [service.config])]
    for path in paths:
        if not path.isprintable():
            raise FormatError(f"systemd cannot take the path {path!a}; use a plainer one")
    if set(python) & set("\"'\\$"):
        raise FormatError(
            f"systemd cannot run {python}, for a quote, backslash or dollar in its path; "
            "install Headrace elsewhere"
        )
    arguments.append(json.dumps(service._asdict(), ensure_ascii=False))
    command = " ".join(_quoted(word.replace("$", "$$")) for word in (python, *arguments))
    if system:
        needs = [
            "Wants=network-online.target",
            "After=network-online.target remote-fs.target nss-user-lookup.target",
            *(f"RequiresMountsFor={_quoted(path)}" for path in paths),
        ]
        account = [
            *([f"User={user}"] if user else []),
            "# A job's own limits can be no higher than these.",
            "LimitNOFILE=1024:524288",
            "LimitMEMLOCK=infinity",
        ]
    else:
        host = glob.escape(os.uname().nodename).replace("%", "%%")
        needs, account = ["# Other machines may share this home.", f"ConditionHost={host}"], []
    lines = [
        _heading(service.state),
        "[Unit]",
        "Description=Headrace job manager",
        *needs,
        "",
        "[Service]",
        "Type=notify",
        f"ExecStart={command}",
        *account,
        "# The agent makes a cgroup for each job's memory limit.",
        "Delegate=yes",
        "TasksMax=infinity",
        "# Only the main process gets SIGTERM. It shuts the instance down in order.",
        "KillMode=mixed",
        "TimeoutStopSec=5min",
        "# The repair of a large state takes long.",
        "TimeoutStartSec=infinity",
        "Restart=on-failure",
        "RestartSec=10",
        "",
        "[Install]",
        f"WantedBy={'multi-user' if system else 'default'}.target",
    ]
    return "\n".join(lines) + "\n"


def is_unit_of(text: str, state: str) -> bool:
    return text.partition("\n")[0] == _heading(state)


def _heading(state: str) -> str:
    return f"{_HEADING}{state}."  # a backslash at the end would join the next line to it


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'
