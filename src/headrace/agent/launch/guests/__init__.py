"""A guest's launcher: a small process with only that guest's rights, which starts their tasks.

`posix_spawn` cannot change the user, and a fork of the agent costs several times what a short job
does. `launchers.py` is the agent's side, `__main__.py` the process, and `wire.py` what they say.
"""
