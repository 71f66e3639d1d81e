"""Holds `--max-fails` to its promises, by the committed events alone."""

from collections import Counter

from headrace.model.job.fates import FAILED, fate_of
from headrace.model.orders import Launch


class Sweeps:
    def __init__(self, reached):
        self._reached = reached
        self._failures = Counter()  # by group, and rerun ones too
        self._stopped = set()
        self._resumed = set()  # by a rerun, after which their count is no longer plain to see

    def committed(self, step):
        launched = {order.job for _, order in step.orders if type(order) is Launch}
        stopped_before = set(self._stopped)
        for job, event in step.events:
            name, limit = job.binding("max_fails", (None, 0))
            if not (group := job.dag or name):
                continue
            if event.name == "submit" and job.binding("rerun_of"):
                self._resumed.add(group)
                self._reached["stopped sweep rerun"] += group in self._stopped
            elif event.name == "clean" and fate_of(job.result, job.cause) == FAILED:
                self._failures[group] += 1
                if not job.dag and self._failures[group] >= limit:
                    self._stopped.add(group)
            elif event.name == "exception" and event.note.startswith("--max-fails="):
                self._reached["canceled by --max-fails"] += 1
                least = 1 if job.dag else limit
                assert self._failures[group] >= least, f"{job.id} was canceled too soon"
            elif event.name == "alloc" and job.id in launched and group not in self._resumed:
                plan = job.template.plan
                spared = any(wait.condition.when == "notok" for wait in plan.on_jobs)
                assert spared or group not in stopped_before, f"{job.id} ran past --max-fails"
