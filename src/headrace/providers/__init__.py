"""Ways to get nodes and start agents on them.

`provider.py` is what the manager polls. A batch system is a back end of `autoscaler.py`; nodes that
are simply there (the surrounding Slurm job, a Ray cluster, this machine) need no autoscaler.
"""
