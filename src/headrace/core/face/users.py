"""Queries about users' shares, and what their banks and limits refuse."""

from headrace.core.core import Core


class UsersFace:
    def __init__(self, core: Core) -> None:
        users = core.users
        self.are_limited = users.limits is not None
        self.describe_shares = users.describe_shares
        self.check_submit = users.check_submit
        self.check_reruns = users.check_reruns
        self.check_move = users.check_move
        self.check_update = users.check_update
