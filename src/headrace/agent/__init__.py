"""The agent process: it runs tasks on one node.

`agent.py` is the loop. It takes orders from `link/` and gives them to `supervisor.py`, which makes
an `attempt.py` of each launch. An attempt starts its tasks with `launch/`, and serves them with
`io/` and `mpi/`. Away from the manager's machine, `watchdog.py` starts and restarts the agent.
"""
