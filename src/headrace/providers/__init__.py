"""Ways to get nodes and start agents on them.

`provider.py` is what the manager polls. A batch system is a back end of `autoscaler.py`; nodes that
are simply there (the surrounding job, a Ray cluster, hosts reached by ssh, this machine) need none.
"""
