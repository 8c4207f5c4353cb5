import os
import secrets

import pytest
from hypothesis import HealthCheck, settings

import symtrail
from tests.servers import running_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def apart_from_the_user(tmp_path_factory):
    """No test sees the user's credentials, data folder or metrics port."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in [name for name in os.environ if name.startswith("SYMTRAIL_")]:
            patch.delenv(variable)
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("user-data")))
        patch.setenv("SYMTRAIL_SERVE_METRICS_LISTEN", "127.0.0.1:0")
        yield


@pytest.fixture(scope="session")
def server():
    with running_server() as running:
        yield running


@pytest.fixture
def embedded():
    with symtrail.connect() as client:
        yield client


@pytest.fixture
def durable(tmp_path_factory):
    with symtrail.connect(data_dir=tmp_path_factory.mktemp("data")) as client:
        yield client


@pytest.fixture
def remote(server):
    with symtrail.connect(server.address) as client:
        yield client
        for name in client.detectors():
            client.delete(name)


@pytest.fixture(params=["embedded", "durable", "remote"])
def client(request):
    """Every backend in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def name():
    return secrets.token_hex(6)
