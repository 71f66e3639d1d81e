"""Users' names."""

import contextlib
import grp
import os
import pwd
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
