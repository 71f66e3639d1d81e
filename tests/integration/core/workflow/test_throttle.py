"""`--throttle`."""

import pytest

from support.steps import fates, most_at_once

pytestmark = pytest.mark.usefixtures("four_cores")


def test_bulksubmit_and_its_reruns_keep_to_the_limit(hr):
    ids = hr("bulksubmit", "--throttle=2", "test", "-e", "{}", ":::", *"abcdefgh").stdout.split()
    jobs = list(map(hr.instance.job, ids))
    assert fates(*jobs) == ["failed"] * 8
    reruns = list(hr.instance.rerun_failed().values())
    assert fates(*reruns) == ["failed"] * 8
    assert most_at_once(hr, jobs + reruns) <= 2
