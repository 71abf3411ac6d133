import pytest


@pytest.fixture
def standin():
    """A machine with one stand-in adapter. The test fails if it breaks a rule or leaks an object."""
    from tests.standin import StandIn

    with StandIn() as machine:
        yield machine


@pytest.fixture
def directml_device(standin):
    return standin.device()
