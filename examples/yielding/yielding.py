"""A malleable job that makes way for an urgent one, and grows back when that has ended."""

import sys

import headrace

CONFIRMING = """
import os, headrace
job = headrace.connect().job(os.environ["FLUX_JOB_ID"])
for held in job.resource_history(follow=True):
    if held.event == "shrink-request":
        job.confirm_shrink()  # a real program first moves its work off `held.leaving`
"""

with headrace.start(test_cores=4) as instance:
    background = instance.submit(
        [sys.executable, "-c", CONFIRMING],
        shape="slot=1-4/core",
        malleable=True,
        on_resize="notify",
        options={"per-resource": {"type": "node", "count": 1}},
    )
    background.wait_event("start")
    urgent = instance.submit(["true"], ntasks=3, urgency="expedite")
    print("urgent:", urgent.wait().result)
    background.wait_event("grow")
    for held in background.resource_history():
        print(held.event, held.ncores)
