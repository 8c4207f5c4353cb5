import secrets

import pytest
from hypothesis import HealthCheck, settings

import symtrail
from tests.servers import running_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server():
    with running_server() as running:
        yield running


@pytest.fixture
def embedded():
    with symtrail.connect() as client:
        yield client


@pytest.fixture
def remote(server):
    with symtrail.connect(server.address) as client:
        yield client
        for name in client.detectors():
            client.delete(name)


@pytest.fixture(params=["embedded", "remote"])
def client(request):
    """Every backend in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def name():
    return secrets.token_hex(6)
