import pytest

from support.capped import Capped


@pytest.fixture
def capped(hr):
    """Commands and an instance under the caps. The manager must come through unharmed."""
    sandbox = Capped(hr)
    yield sandbox
    sandbox.close()
