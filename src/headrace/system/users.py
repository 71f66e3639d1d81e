"""Users' names, and what they may read."""

import contextlib
import grp
import os
import pwd
import stat
from collections.abc import Iterable
from functools import cache


@cache
def username(userid: int) -> str:
    try:
        return pwd.getpwuid(userid).pw_name
    except KeyError:
        return str(userid)


def group_names(userid: int) -> set[str]:
    names = set()
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(userid)
        for group in os.getgrouplist(user.pw_name, user.pw_gid):
            with contextlib.suppress(KeyError):
                names.add(grp.getgrgid(group).gr_name)
    return names


def closed_to_others(files: Iterable[str]) -> str | None:
    """The first of these files, or of the directories above them, whose mode keeps others out."""
    for file in files:
        for path in (os.path.abspath(file), os.path.realpath(file)):
            parts = path.split("/")
            for depth in range(2, len(parts) + 1):
                step = "/".join(parts[:depth])
                if not os.stat(step).st_mode & (stat.S_IROTH if step == path else stat.S_IXOTH):
                    return step
    return None
