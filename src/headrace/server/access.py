"""Who may do what."""

from headrace.core.queues import called
from headrace.errors import RefusedError
from headrace.formats.queue_rules import QueueRules
from headrace.system.users import group_names, username


def check_access(rules: QueueRules, userid: int) -> None:
    users, groups = rules.access.allow_user, rules.access.allow_group
    if users is None and groups is None:
        return
    if username(userid) not in (users or ()) and group_names(userid).isdisjoint(groups or ()):
        raise RefusedError(f"{called(rules.name)} is not open to {username(userid)}")
