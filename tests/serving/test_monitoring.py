"""Metrics, as a real Prometheus sees them, and the dashboard and alerts that are built on them."""

import json
import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import pytest
from gymnasium.spaces import Discrete

import symtrail
from benchmarks.operations import cartpole_episodes, cartpole_spaces
from tests.servers import eventually, fetch, running_server
from tests.serving.samples import SPACES, fill
from tests.tools import require

DEPLOY = Path(__file__).parents[2] / "deploy"
ALERTS = DEPLOY / "prometheus/alerts.yml"


def test_metrics_say_what_happened():
    with running_server() as server, symtrail.connect(server.address) as client:
        cartpole = client.detector("cartpole", *cartpole_spaces())
        for episode in cartpole_episodes(3000):
            cartpole.add_episode(*episode)
        name = 'full "\\ ü'
        full = client.detector(
            name, Discrete(10**5), Discrete(1), max_keys=1000, rule="chi", min_visits=1
        )
        full.add_episode(range(10**5), [0] * 99_999, [0] * 99_999)
        for detector in (cartpole, full):
            detector.refresh()
        with pytest.raises(symtrail.NotFoundError):
            client.detector("absent")

        expected = {
            "keys": 1000,
            "untracked_steps_total": 98_999,
            "pairs": 499_500,
            "refresh_due": 0,
        }
        for figure, value in expected.items():
            assert server.metric(f"symtrail_detector_{figure}", detector=name) == value
        assert server.metric("symtrail_detector_group_order", detector="cartpole") == 2
        assert server.metric("symtrail_steps_total") == cartpole.info().steps + 99_999
        assert server.metric("symtrail_calls_total", method="OpenDetector", code="OK") == 2
        assert server.metric("symtrail_refusals_total", reason="not_found") == 1
        assert server.metric("symtrail_call_duration_seconds_count", method="Refresh") == 2
        assert min(float(s.labels.get("le", 1)) for s in server.samples()) == 0.0001
        # The log keeps the steps past max_keys too, at nine bytes each.
        stored = server.metric("symtrail_detector_log_bytes", detector=name)
        assert 8 * 99_999 < stored < server.metric("symtrail_store_bytes")

        client.delete(name)
        assert name not in {sample.labels.get("detector") for sample in server.samples()}


def test_labels_are_bounded():
    with running_server("--in-memory") as server, symtrail.connect(server.address) as client:
        detectors = [client.detector(f"d{number}", *SPACES) for number in range(150)]
        fill(detectors[0], 1)
        labelled = {sample.labels.get("detector") for sample in server.samples()} - {None}
        assert len(labelled) == 100
        assert {"d0", "d149"} <= labelled
        assert server.metric("symtrail_detectors") == 150


def test_the_alert_rules_pass_their_tests():
    require("promtool")
    cases = ALERTS.with_name("alerts_test.yml")
    subprocess.run(["promtool", "test", "rules", cases], check=True)
    for alert in re.findall(r"alert: (\w+)", ALERTS.read_text()):
        assert f"alertname: {alert}\n" in cases.read_text()


def test_metrics_follow_the_naming_conventions(server, remote):
    require("promtool")
    fill(remote.detector("d", *SPACES), 1)
    exposed = fetch(f"http://{server.metrics_address}/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=exposed, text=True, check=True)


@pytest.fixture
def prometheus(server, tmp_path):
    """Asks the API of a Prometheus that runs the deployed configuration against `server`."""
    require("prometheus")
    (tmp_path / "token").write_text("unused")
    configuration = (DEPLOY / "prometheus/prometheus.yml").read_text()
    for deployed, here in {
        "15s": "250ms",
        "alerts.yml": ALERTS,
        "/run/secrets": tmp_path,
        "symtrail:9464": server.metrics_address,
    }.items():
        configuration = configuration.replace(deployed, str(here))
    (tmp_path / "prometheus.yml").write_text(configuration)
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command.append("--web.listen-address=127.0.0.1:0")
    log = tmp_path / "log"
    with log.open("w") as errors, subprocess.Popen(command, cwd=tmp_path, stderr=errors) as process:
        try:
            eventually(lambda: "ready to receive" in log.read_text() or process.poll())
            address = re.search(r'"Listening on" address=(\S+)', log.read_text())[1]
            yield lambda path, **given: json.loads(
                fetch(f"http://{address}/api/v1/{path}?{urlencode(given)}")
            )["data"]
        finally:
            process.kill()


def test_prometheus_has_data_for_every_panel_and_alert(server, remote, prometheus):
    detector = remote.detector("d", *SPACES)
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries += set(re.findall(r"symtrail_\w+", ALERTS.read_text()))

    def answers(query):
        fill(detector, 1)
        query = query.replace("$instance", server.metrics_address)
        results = prometheus("query", query=query.replace("$__rate_interval", "5s"))["result"]
        return results and all(result["value"][1] != "NaN" for result in results)

    assert len(queries) > 25
    for query in queries:
        eventually(lambda query=query: answers(query), 60)
    [group] = prometheus("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
