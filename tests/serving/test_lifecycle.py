"""Starting, restarting and stopping `symtrail serve`."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.error
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import symtrail
import symtrail_server
from symtrail.cli.serve import serve
from symtrail.v1.symtrail_pb2_grpc import DetectorServiceStub
from tests.oracle import assert_same_counts
from tests.servers import SYMTRAIL, eventually, failed_start, fetch, running_server
from tests.serving.samples import EPISODE, SPACES, batch, fill, health


def test_the_defaults_are_loopback_and_the_users_data_folder(tmp_path):
    defaults = {option.name: option.default for option in serve.params}
    assert (defaults["listen"], defaults["metrics_listen"]) == ("127.0.0.1:50051", "127.0.0.1:9464")
    home = os.environ | {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path / "share")}
    command = [*SYMTRAIL, "serve", "--listen", "127.0.0.1:0", "--metrics-listen", "off"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=home) as process:
        try:
            with symtrail.connect(process.stdout.readline().split()[-1]) as client:
                oracle = fill(client.detector("d", *SPACES))
        finally:
            process.kill()
    with symtrail.connect(data_dir=tmp_path / "share/symtrail") as client:
        assert_same_counts(client.detector("d"), oracle)


def test_a_crash_loses_nothing_and_a_retry_across_it_counts_once(tmp_path):
    with running_server("--data-dir", tmp_path) as server:
        client = symtrail.connect(server.address)
        detector = client.detector("d", *SPACES)
        fill(detector)
        client.backend.ingest("d", batch(1, "w", 1))
        detector.configure(rule="chi", threshold=0.5)
        before = detector.info()
        server.kill()
    detector.add_episode(*EPISODE)
    with running_server("--data-dir", tmp_path, listen=server.address) as server, client:
        assert eventually(lambda: server.metric("symtrail_detector_pairs")) > 0  # nobody asked
        after = detector.info()
        client.backend.ingest("d", batch(1, "w", 1))
        assert detector.info().steps == after.steps == before.steps + 2
        assert after.settings == before.settings
        assert after.revision > before.revision


def test_sigterm_lets_calls_finish_and_exits_with_0(tmp_path):
    release = threading.Event()

    def late_request():
        release.wait()
        yield b""

    with (
        running_server("--data-dir", tmp_path) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        with symtrail.connect(server.address) as client:
            oracle = fill(client.detector("d", *SPACES))
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        idle = DetectorServiceStub(channel).IngestStream(iter(threading.Event().wait, True))
        call = channel.stream_unary("/symtrail.v1.DetectorService/ListDetectors").future(
            late_request()
        )
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        eventually(lambda: server.metric("symtrail_active_calls") == 2)
        server.process.terminate()
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        time.sleep(1.5)
        release.set()
        assert call.result() == b"\n\x01d"
        assert server.process.wait(6) == 0
        assert idle.code() in (grpc.StatusCode.CANCELLED, grpc.StatusCode.UNAVAILABLE)
        lines = [json.loads(line) for line in server.log_path.read_text().splitlines()]
    assert all({"time", "level", "event"} <= line.keys() for line in lines)
    assert lines[-1]["event"] == "stopped"
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".lock", ".snapshot", ".sqlite"]
    with (
        running_server("--data-dir", tmp_path) as server,
        symtrail.connect(server.address) as client,
    ):
        assert server.events("recovered")[0]["replayed_batches"] == 0
        assert_same_counts(client.detector("d"), oracle)


def test_a_second_server_on_the_same_port_or_folder_names_it(tmp_path):
    with running_server("--data-dir", tmp_path / "first") as first:
        for option, taken in [
            ("--listen", first.address),
            ("--metrics-listen", first.metrics_address),
            ("--data-dir", tmp_path / "first"),
        ]:
            result = failed_start("--data-dir", tmp_path / "second", option, taken)
            assert result.returncode == 1
            assert result.stderr.splitlines()[-1].startswith("Error:")
            assert str(taken) in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("option", ["--max-memory=lots", "--max-log-size=0", "--listen=50051"])
def test_a_bad_option_is_named(option):
    result = failed_start(option)
    assert result.returncode == 2
    assert repr(option.split("=")[1]) in result.stderr


def test_a_proxy_sees_nothing_of_loopback_calls(server, remote):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        environment |= dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], url)
        program = f"import symtrail; symtrail.connect({server.address!r}, timeout=5).detectors()"
        subprocess.run([sys.executable, "-c", program], env=environment, check=True)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_a_read_only_install_without_a_home_compiles_before_it_serves(tmp_path):
    install, source = tmp_path / "symtrail_server", Path(symtrail_server.__file__).parent
    shutil.copytree(source, install, ignore=shutil.ignore_patterns("__pycache__"))
    for package in list(install.rglob("__init__.py")):
        package.with_name("__pycache__").touch()  # a file in its place stops even root
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "NUMBA_"))}
    environment |= {"HOME": os.devnull, "PYTHONPATH": str(tmp_path)}
    with (
        running_server(env=environment, ready=False) as server,
        grpc.insecure_channel(server.address) as channel,
        symtrail.connect(server.address, timeout=200) as client,
    ):
        assert health(channel) == "NOT_SERVING"
        assert "200" in fetch(f"http://{server.metrics_address}/livez")
        with pytest.raises(urllib.error.HTTPError, match="503"):
            fetch(f"http://{server.metrics_address}/readyz")
        with pytest.raises(symtrail.UnavailableError, match="starting"):
            client.backend.info("d")

        detector = client.detector("d", *SPACES)  # waits for it
        eventually(lambda: health(channel) == "SERVING", 1)
        started = time.monotonic()
        fill(detector)
        detector.refresh()
        detector.partners([0], [0])
        assert time.monotonic() - started < 2
