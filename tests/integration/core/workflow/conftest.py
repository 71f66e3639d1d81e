import pytest


@pytest.fixture
def four_cores(hr):
    hr.start("--test-size=1", "--test-cores=4")
