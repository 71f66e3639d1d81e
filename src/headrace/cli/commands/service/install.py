"""Writes a systemd unit that starts the instance at boot, in a cgroup where `--mem` is enforced.

It starts nothing, and prints the commands that do.

examples:
  headrace service install
  headrace service install --system --multi-user --state=/var/lib/headrace
"""

import contextlib
import json
import os
import re
import shlex
from pathlib import Path

from headrace.cli.console import Args, Parser, UsageError, warn
from headrace.client.lifetime import read_config
from headrace.client.link.address import Address
from headrace.client.service.unit import Service, is_unit_of, unit_text
from headrace.errors import RefusedError
from headrace.formats.tree import Tree
from headrace.system.daemon import is_alive
from headrace.system.statedir import StateDir
from headrace.system.users import username

_SYSTEM_UNITS = Path("/etc/systemd/system")
_LINGERING_USERS = Path("/var/lib/systemd/linger")


def configure(parser: Parser) -> None:
    add = parser.add_argument
    parser.flag("--system", help="write a system unit and not a user unit; needs root")
    parser.flag("--multi-user", help="let other users submit; needs --system")
    add("--state", metavar="DIR", help="serve the instance of this state directory")
    add("--config-path", metavar="FILE", help="read this TOML file whenever the service starts")
    add("--name", default="headrace", help="call the unit NAME.service; the default is headrace")
    parser.flag("--dry-run", help="print the unit, and write nothing")


def run(args: Args) -> None:
    name = args.name.removesuffix(".service")
    if not re.fullmatch(r"\w[\w.:-]{0,200}", name, re.ASCII):
        raise UsageError("--name takes letters, digits and . : _ -, as in --name=headrace-gpu")
    if args.state == "":
        raise UsageError("--state is empty; name a directory")
    state = Address(state=args.state).state_dir()
    service = _service(args, state)
    text = unit_text(service, args.system, _account(service, args.system))
    if args.dry_run:
        print(text, end="")
        return
    path = _write(text, _folder(args.system) / f"{name}.service", state)
    systemctl = "systemctl" if args.system else "systemctl --user"
    print(f"Wrote {path}. To start it now and at every boot:")
    print(f"  {systemctl} daemon-reload\n  {systemctl} enable --now {name}")
    if not (args.system or (_LINGERING_USERS / (user := username(os.geteuid()))).exists()):
        print(f"  loginctl enable-linger {shlex.quote(user)}    # or it stops when you log out")
    if _runs(state):
        warn(
            "a manager is running, and the service will leave it as it is; once no job runs, "
            f"`{systemctl} restart {name}` puts the instance in the service's cgroup"
        )


def _service(args: Args, state: StateDir) -> Service:
    saved = _saved_settings(state)
    if saved.get("temporary") or saved.get("nest"):
        raise RefusedError(
            "this instance lasts only as long as its command or job; name another with --state"
        )
    multi_user = args.multi_user or bool(saved.get("multi-user"))
    if multi_user and not args.system:
        raise UsageError("an instance for several users runs as root, so add --system")
    if args.config_path is None:
        return Service(state.path, None, multi_user)
    read_config(args.config_path)  # so that a mistake shows now, and not at boot
    return Service(state.path, os.path.abspath(args.config_path), multi_user)


def _saved_settings(state: StateDir) -> Tree:
    """Whatever is wrong with them is for the manager to report."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads(Path(state.settings).read_bytes()))
    return {}


def _account(service: Service, system: bool) -> str | None:
    """A system unit runs as the state's owner, since no manager uses another user's state."""
    if not os.path.exists(service.state):
        return None
    owner = os.stat(service.state).st_uid
    if service.multi_user and owner:
        raise RefusedError(f"--multi-user needs a state of root's, and {service.state} is not")
    if not system and owner != os.geteuid():
        raise RefusedError(f"{service.state} belongs to another user; name a state of your own")
    return username(owner) if system and owner else None


def _folder(system: bool) -> Path:
    if not system:
        return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user")
    if os.geteuid():
        raise RefusedError("--system needs root; without it, you get a unit of your own")
    return _SYSTEM_UNITS


def _write(text: str, path: Path, state: StateDir) -> Path:
    if path.exists() and not is_unit_of(path.read_text("utf-8", "replace"), state.path):
        raise RefusedError(f"{path} is not this instance's unit; remove it, or give --name")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    path.chmod(0o644)  # systemd warns of any other
    return path


def _runs(state: StateDir) -> bool:
    owner = state.read_owner()
    here = owner and owner.ended is None and owner.host == os.uname().nodename
    return bool(owner and here and is_alive(owner.pid))
