"""Tokens, TLS, and where a server may listen."""

import copy
import multiprocessing
import os
import pickle
import shutil
import socket
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ProcessPoolExecutor

import grpc
import pytest
from gymnasium.vector.utils import CloudpickleWrapper

import symtrail
from symtrail import AuthenticationError, InvalidInputError, UnavailableError
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.wire.access import is_loopback
from tests.servers import NO_PROXY, failed_start, running_server
from tests.serving.samples import EPISODE, SPACES, health
from tests.tools import require

TOKEN = "a-secret-4f9c2d71e0b3"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A token, and three self-signed certificates with their keys."""
    require("openssl")
    folder = tmp_path_factory.mktemp("secrets")
    (folder / "token").write_text(f"{TOKEN}\n")
    for who in ("server", "client", "stranger"):
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={who} "
            f"-addext subjectAltName=IP:127.0.0.1,IP:0.0.0.0 -keyout {who}.key -out {who}.crt"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def tls_options(files):
    return "--tls-cert", files / "server.crt", "--tls-key", files / "server.key"


@pytest.fixture(scope="module")
def guarded(files):
    options = *tls_options(files), "--token-file", files / "token", "--data-dir", files / "data"
    with running_server(*options) as server:
        yield server


@pytest.fixture
def trusted(guarded, files):
    with symtrail.connect(guarded.address, token=TOKEN, tls_ca=files / "server.crt") as client:
        yield client


def test_only_the_right_token_over_tls_gets_in(guarded, files, trusted, name):
    trusted.detector(name, *SPACES).add_episode(*EPISODE)
    assert trusted.detector(name).info().steps == 2
    for token, message in [(None, "SYMTRAIL_TOKEN"), (TOKEN + "x", "refused"), ("a", "refused")]:
        with pytest.raises(AuthenticationError, match=message):
            symtrail.connect(guarded.address, token=token, tls_ca=files / "server.crt").delete(name)
    for authority in (None, files / "stranger.crt"):
        with pytest.raises(UnavailableError):
            symtrail.connect(guarded.address, token=TOKEN, tls_ca=authority).delete(name)
    assert name in trusted.detectors()
    for path in [guarded.log_path, *(files / "data").iterdir()]:
        assert TOKEN.encode() not in path.read_bytes()
    assert guarded.events("refused")[0]["code"] == "UNAUTHENTICATED"


def test_every_method_but_health_needs_the_token(guarded, files):
    credentials = grpc.ssl_channel_credentials((files / "server.crt").read_bytes())
    service = pb.DESCRIPTOR.services_by_name["DetectorService"]
    paths = [f"/{service.full_name}/{method.name}" for method in service.methods]
    with grpc.secure_channel(guarded.address, credentials) as channel:
        for path in [*paths, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"]:
            with pytest.raises(grpc.RpcError) as raised:
                channel.unary_unary(path)(b"", timeout=10)
            assert raised.value.code() is grpc.StatusCode.UNAUTHENTICATED
        assert health(channel) == "SERVING"


def test_client_certificates(files):
    def connect(who):
        own = {"tls_cert": files / f"{who}.crt", "tls_key": files / f"{who}.key"} if who else {}
        return symtrail.connect(server.address, tls_ca=files / "server.crt", **own)

    with running_server(*tls_options(files), "--tls-client-ca", files / "client.crt") as server:
        assert connect("client").detectors() == []
        for who in (None, "stranger"):
            with pytest.raises(UnavailableError):
                connect(who).detectors()


def add_one(detector):
    detector = detector.fn if isinstance(detector, CloudpickleWrapper) else detector
    detector.add_episode(*EPISODE)
    detector.flush()


def test_the_token_reaches_workers_but_no_saved_pickle(trusted, files, name, monkeypatch):
    detector, context = trusted.detector(name, *SPACES), multiprocessing.get_context("spawn")
    worker = context.Process(target=add_one, args=[CloudpickleWrapper(detector)])
    worker.start()
    with ProcessPoolExecutor(1, context) as pool:
        pool.submit(add_one, detector).result()
    worker.join()
    add_one(copy.deepcopy(detector))

    saved = pickle.dumps(detector)
    assert TOKEN.encode() not in saved
    with pytest.raises(AuthenticationError):
        pickle.loads(saved)
    monkeypatch.setenv("SYMTRAIL_TOKEN_FILE", str(files / "token"))
    add_one(pickle.loads(saved))
    assert detector.info().episodes == 4


def test_the_environment_can_carry_everything(guarded, files, monkeypatch):
    monkeypatch.setenv("SYMTRAIL_TOKEN", TOKEN)
    monkeypatch.setenv("SYMTRAIL_TLS_CA", str(files / "server.crt"))
    with symtrail.connect(guarded.address) as client:
        client.detector("from-env", *SPACES)
        assert "from-env" in client.detectors()


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("without TLS", {"address": "192.0.2.1:1", "token": TOKEN, "tls": False}),
        ("ASCII", {"token": "with space"}),
        ("ASCII", {"token": ""}),
        ("tls_key", {"tls_cert": "client.crt"}),
        ("absent.crt", {"tls_ca": "absent.crt"}),
        ("address", {"address": None, "token": TOKEN}),
    ],
)
def test_unsafe_or_incomplete_credentials_are_refused_before_any_call(message, arguments):
    with pytest.raises(InvalidInputError, match=message) as raised:
        symtrail.connect(**{"address": "127.0.0.1:1"} | arguments)
    assert "with space" not in str(raised.value)


def test_what_counts_as_loopback():
    assert all(map(is_loopback, ["127.0.0.1:1", "127.8.9.1:0", "[::1]:1", "LocalHost:1"]))
    others = ["0.0.0.0:1", "[::]:1", ":1", "localhost.example:1", "127.0.0.1.example:1"]
    assert not any(map(is_loopback, [*others, "ipv4:127.0.0.1:1,192.0.2.1:1", "127.0.0.1"]))


def test_other_addresses_need_both_tls_and_authentication(files, tmp_path):
    for options in [
        ("--listen", "0.0.0.0:0", "--token-file", files / "token"),
        ("--listen", "[::]:0", *tls_options(files)),
        ("--metrics-listen", "0.0.0.0:0"),
    ]:
        result = failed_start(*options, "--data-dir", tmp_path / "data")
        assert result.returncode == 2
        assert f"{options[1]} is not a loopback address" in result.stderr
    assert not (tmp_path / "data").exists()


def test_a_key_of_another_certificate_is_named(files):
    result = failed_start("--tls-cert", files / "server.crt", "--tls-key", files / "client.key")
    assert result.returncode == 2
    assert "client.key" in result.stderr


def beyond_loopback(files):
    """Runs where loopback is the only network, so that no port is open to anyone else."""
    everywhere = "--listen", "0.0.0.0:0", "--metrics-listen", "0.0.0.0:0"
    environment = os.environ | {"SYMTRAIL_TOKEN": TOKEN}
    with running_server(*everywhere, "--insecure", env=environment) as server:
        assert server.events("listening without TLS and authentication")
        assert (
            symtrail.connect(
                server.address.replace("0.0.0.0", "127.0.0.1"), token=TOKEN
            ).detectors()
            == []
        )
        with pytest.raises(UnavailableError):  # it tries TLS, and never falls back
            symtrail.connect(server.address, token=TOKEN).detectors()

    tls = urllib.request.HTTPSHandler(
        context=ssl.create_default_context(cafile=f"{files}/server.crt")
    )
    get = urllib.request.build_opener(NO_PROXY, tls).open
    options = "--tls-cert", f"{files}/server.crt", "--tls-key", f"{files}/server.key"
    with running_server(*everywhere, *options, env=environment) as server:
        client = symtrail.connect(server.address, token=TOKEN, tls_ca=f"{files}/server.crt")
        assert client.detectors() == []
        url = f"https://{server.metrics_address}"
        with socket.create_connection(("127.0.0.1", server.metrics_address.split(":")[1])):
            assert get(f"{url}/readyz", timeout=5).status == 200  # beside a handshake that stalls
        with pytest.raises(urllib.error.HTTPError, match="401"):
            get(f"{url}/metrics")
        scrape = urllib.request.Request(
            f"{url}/metrics", headers={"Authorization": f"Bearer {TOKEN}"}
        )
        assert b"symtrail_ready 1" in get(scrape).read()


def test_listening_beyond_loopback(files, pytestconfig):
    isolated = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && "$@"',
        "sh",
    ]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("a private network needs Linux user namespaces and iproute2")
    program = f"from {__name__} import beyond_loopback; beyond_loopback({str(files)!r})"
    subprocess.run(
        [*isolated, sys.executable, "-c", program], cwd=pytestconfig.rootpath, check=True
    )
