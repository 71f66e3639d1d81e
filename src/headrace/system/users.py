"""Users' names."""

import pwd
from functools import cache


@cache
def username(userid: int) -> str:
    try:
        return pwd.getpwuid(userid).pw_name
    except KeyError:
        return str(userid)
