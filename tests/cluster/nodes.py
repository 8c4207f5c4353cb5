"""A local Ray cluster: a head and two nodes with a disk each."""

import os
import tempfile
from contextlib import contextmanager
from unittest import mock

from ray.cluster_utils import Cluster

from tests.cluster.loopback import is_isolated
from tests.servers import running_server


class Nodes:
    def __init__(self, scratch):
        self.data_dir = f"{scratch}/data"
        head = {"num_cpus": 0, "include_dashboard": False, "node_ip_address": "127.0.0.1"}
        self.cluster = Cluster(True, head_node_args=head)
        self.by_disk = {}
        for disk in "ab":
            self.start(disk)

    def start(self, disk):
        resources = {f"symtrail-disk-{disk}": 1}
        self.by_disk[disk] = self.cluster.add_node(resources=resources, node_ip_address="127.0.0.1")

    def kill(self, disk):
        self.cluster.remove_node(self.by_disk.pop(disk), allow_graceful=False)

    def front_end(self, **options):
        return running_server("--ray", self.cluster.address, "--data-dir", self.data_dir, **options)


@contextmanager
def running_nodes():
    assert is_isolated(), "start this through tests.cluster.loopback"
    # pytest's own folders have paths too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, RAY_TMPDIR=scratch):
        nodes = Nodes(scratch)
        try:
            yield nodes
        finally:
            nodes.cluster.shutdown()
