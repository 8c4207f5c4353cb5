"""Real server processes, on loopback, with free ports and a data folder of their own."""

import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

SYMTRAIL = [sys.executable, "-m", "symtrail"]
NO_PROXY = urllib.request.ProxyHandler({})


def fetch(url):
    with urllib.request.build_opener(NO_PROXY).open(url, timeout=20) as reply:
        return reply.read().decode()


def eventually(condition, seconds=120):
    """The first true value that `condition()` gives."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


@dataclass
class RunningServer:
    process: subprocess.Popen
    log_path: Path
    address: str = ""
    metrics_address: str = ""

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """The exit code after SIGTERM."""
        self.process.terminate()
        return self.process.wait(60)

    def events(self, name):
        lines = self.log_path.read_text().split("\n")[:-1]
        events = [json.loads(line) for line in lines if line.startswith("{")]
        return [event for event in events if event["event"] == name]

    def samples(self):
        families = text_string_to_metric_families(fetch(f"http://{self.metrics_address}/metrics"))
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the matching series."""
        matching = [s for s in self.samples() if s.name == name]
        assert matching, f"there is no {name}"
        return sum(s.value for s in matching if labels.items() <= s.labels.items())


@contextmanager
def running_server(*arguments, listen="127.0.0.1:0", env=None, program=SYMTRAIL, ready=True):
    """With `ready=False` it is yielded as soon as it listens, while it is still recovering."""
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        command = [*program, "serve", "--listen", listen, "--metrics-listen", "127.0.0.1:0"]
        command += [] if "--in-memory" in arguments else ["--data-dir", f"{scratch}/data"]
        with subprocess.Popen(
            [*command, *map(str, arguments)], stdout=subprocess.PIPE, stderr=log, text=True, env=env
        ) as process:
            server = RunningServer(process, Path(log.name))
            try:
                if ready:
                    announcement = process.stdout.readline()
                    assert "listening on" in announcement, server.log_path.read_text()
                started = eventually(lambda: server.events("starting") or process.poll())
                assert process.poll() is None, server.log_path.read_text()
                server.address = started[0]["address"]
                server.metrics_address = started[0]["metrics_address"]
                yield server
            finally:
                process.kill()
                for event in server.events("refused") + server.events("refresh failed"):
                    print(event.get("traceback", ""), end="", file=sys.stderr)


def failed_start(*arguments, env=None):
    """The result of a `serve` that is expected to exit at once."""
    command = [*SYMTRAIL, "serve", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]
    command += map(str, arguments)
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=60)
