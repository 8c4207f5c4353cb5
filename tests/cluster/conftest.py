import pytest

from tests.cluster.loopback import is_isolated

collect_ignore_glob = [] if is_isolated() else ["test_*"]  # `make test-ray` runs these


@pytest.fixture(scope="session")
def nodes():
    from tests.cluster.nodes import running_nodes

    with running_nodes() as running:
        yield running


@pytest.fixture(scope="session")
def server(nodes):
    with nodes.front_end() as running:
        yield running


@pytest.fixture
def client(remote):
    return remote
