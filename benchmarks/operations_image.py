"""Runs the Dockerfile's install and start commands in a clean environment, with no container.

It then repeats the start with the lowest gRPC and protobuf that pyproject.toml declares.

python -m benchmarks.operations_image
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.servers import running_server

ROOT = Path(__file__).parents[1]
_HAND_EXAMPLE = """
import importlib, importlib.util, pkgutil, sys
import google.protobuf, grpc, symtrail, symtrail_server
from gymnasium.spaces import Discrete

assert importlib.util.find_spec("torch") is None
for module in pkgutil.walk_packages(symtrail_server.__path__, "symtrail_server."):
    if module.name != "symtrail_server.cluster":  # it needs an extra
        importlib.import_module(module.name)
with symtrail.connect(sys.argv[1]) as client:
    detector = client.detector(grpc.__version__, Discrete(3), Discrete(2), max_length=2)
    for first, rewards in [(0, [1, 2]), (0, [1, 3]), (1, [1, 2])]:
        detector.add_episode([first, 2, 2], [0, 1], rewards)
    chi = detector.similarity([0], [0], [1], [0]).chi[0]
    assert round(chi, 5) == 0.70711
    print(f"grpcio {grpc.__version__}, protobuf {google.protobuf.__version__}: chi is {chi:.5f}")
"""


def instructions(name: str, root: Path) -> list[str]:
    """The arguments of each such instruction in the Dockerfile, with its paths under `root`."""
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    moved = re.sub(r"(?<![\w/])(?=/(opt|data|tmp)\b)", str(root), dockerfile)
    return re.findall(rf"^{name} (.*)", moved, re.MULTILINE)


def install(root: Path) -> None:
    source = root / "src"
    source.mkdir()
    for copy in instructions("COPY", root):
        for name in [] if copy.startswith("--from") else copy.split()[:-1]:
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*.pyc"))
            else:
                shutil.copy(ROOT / name, source)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = instructions("RUN", root)[0]
    subprocess.run(command, shell=True, check=True, cwd=source, env=os.environ | {"PATH": path})
    shutil.rmtree(source)


def start(root: Path) -> None:
    environment = dict(line.split("=") for line in instructions("ENV", root))
    environment |= {"HOME": os.devnull, "SYMTRAIL_TOKEN": "for-this-run-only"}
    [program], [command] = (map(json.loads, instructions(n, root)) for n in ("ENTRYPOINT", "CMD"))
    unguarded = subprocess.run(program + command, env=environment, capture_output=True, timeout=60)
    assert b"is not a loopback address" in unguarded.stderr, unguarded.stderr
    data = "--data-dir", environment["SYMTRAIL_SERVE_DATA_DIR"]
    with running_server(*data, program=program, env=environment) as server:
        client = [Path(program[0]).with_name("python"), "-c", _HAND_EXAMPLE, server.address]
        subprocess.run(client, check=True, cwd=root, env=environment)
        assert server.metric("symtrail_steps_total") == 6
        assert server.stop() == 0


def main() -> None:
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lowest = [one.replace(">=", "==") for one in declared if one.startswith(("grpcio", "protobuf"))]
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        install(root)
        start(root)
        subprocess.run([root / "opt/symtrail/bin/pip", "install", "--quiet", *lowest], check=True)
        start(root)


if __name__ == "__main__":
    main()
