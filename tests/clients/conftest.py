import pytest
from clients.shell import Shell


@pytest.fixture
def shell(hr):
    made = Shell(hr)
    yield made
    made.close()
