"""The base install works away from the checkout, and names the extras that it lacks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import symtrail
from tests.servers import running_server

CHECKOUT = Path(__file__).parents[1]
PYTHONS = os.environ.get("TEST_INSTALL_PYTHONS", sys.executable).split()


@pytest.mark.timeout(900)
@pytest.mark.skipif(not os.environ.get("TEST_INSTALL_PYTHONS"), reason="run by `make installs`")
@pytest.mark.parametrize("python", PYTHONS)
def test_a_wheel_and_a_git_url(python, tmp_path):
    def call(*command, check=True):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    call(python, "-m", "venv", "env")
    pip, program, interpreter = (tmp_path / "env/bin" / n for n in ("pip", "symtrail", "python"))
    call(pip, "wheel", "--no-deps", "--wheel-dir", "dist", CHECKOUT)
    for source in (*tmp_path.glob("dist/*.whl"), f"git+{CHECKOUT.as_uri()}"):
        call(pip, "uninstall", "--yes", "symtrail")
        call(pip, "install", "--no-compile", source)
        assert call(interpreter, "-c", "import torch", check=False).returncode
        assert "swap actions 0 and 1" in call(program, "discover", "CartPole-v1").stdout
        with (
            running_server(program=[program]) as server,
            symtrail.connect(server.address) as client,
        ):
            assert client.detectors() == []

    (tmp_path / "log.parquet").touch()
    for extra, arguments in {
        "torch": ["train", "CartPole-v1"],
        "plot": ["discover", "CartPole-v1", "--report", "page.html"],
        "parquet": ["discover", "log.parquet"],
        "minari": ["discover", "dist"],
    }.items():
        failed = call(program, *arguments, check=False)
        assert failed.returncode == 1
        assert failed.stderr.startswith("Error: ")
        assert f"'{extra}' extra" in failed.stderr
    assert "'sb3' extra" in call(interpreter, "-c", "import symtrail.sb3", check=False).stderr
