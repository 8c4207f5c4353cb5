import json
import math
import subprocess
import sys

import pytest
from click.testing import CliRunner

from symtrail.agents import DQN
from symtrail.agents.evaluation import median
from symtrail.cli import main
from tests.learning.groups import MIRROR

QUICK = "--set hidden_sizes=16, --set batch_size=16 --set updates_per_step=0.1 --episodes 2"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def symtrail(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stderr if code else result.stdout


def test_train_names_the_group_saves_and_resumes():
    assert f"group is: {MIRROR}" in symtrail(f"train CartPole-v1 --steps 810 --save a.pt {QUICK}")
    summary = json.loads(symtrail("train CartPole-v1 --steps 40 --resume a.pt --save a.pt --json"))
    assert (summary["steps"], summary["group"]) == (850, str(MIRROR))
    assert 8 <= summary["mean_return"] <= 500
    assert DQN.load("a.pt").steps == 850


def test_compare_prints_a_table_and_draws(tmp_path):
    MIRROR.save("mirror.npz")
    modes = "--symmetry off --symmetry mirror.npz"
    table = symtrail(f"compare CartPole-v1 --seeds 2 --steps 100 --every 50 {modes} {QUICK}")
    header, off, declared = table.splitlines()[:3]
    assert "steps to 475" in header
    assert off.split()[:2] == ["off", ">100"]
    assert declared.endswith("2 of 2 runs")
    assert (tmp_path / "learning-curves.png").read_bytes().startswith(b"\x89PNG")


def test_compare_gives_the_same_runs_in_worker_processes():
    line = "compare CartPole-v1 --seeds 1 --steps 130 --every 50 --symmetry off --target 5"
    line += f" --no-plot --json {QUICK}"
    alone, pooled = (json.loads(symtrail(f"{line} --jobs {jobs}")) for jobs in (1, 2))
    assert alone["steps"] == [50, 100, 130]
    assert alone["results"]["off"]["steps_to_target"] == [50, 50, 50]
    assert alone["results"]["off"]["mean_return"] == pooled["results"]["off"]["mean_return"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train Pendulum-v1", "must be Discrete"),
        ("train CartPole-v1 --symmetry on", "auto, off"),
        ("train CartPole-v1 --set seed=1", "not a hyperparameter"),
        ("train CartPole-v1 --save absent/a.pt", "not a writable folder"),
        ("train CartPole-v1 --resume a.pt --gamma 0.5", "--gamma can't change"),
        ("compare NoSuchTask-v0", "NoSuchTask"),
        ("compare CartPole-v1 --plot curves.txt", "must name a picture"),
    ],
)
def test_bad_arguments_are_refused_before_training(line, message):
    assert message in symtrail(line, code=2)


def test_the_commands_load_without_torch_and_name_the_missing_extra():
    program = """
import sys
sys.modules["torch"] = sys.modules["matplotlib"] = None
from click.testing import CliRunner
from symtrail.cli import main
for command in ("train", "compare"):
    print(CliRunner().invoke(main, [command, "CartPole-v1"]).output)
try:
    import symtrail.sb3
except ImportError as error:
    print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.count("needs the 'torch' extra") == 2
    assert "needs the 'sb3' extra" in printed


def test_a_median_s_interval_comes_from_the_binomial_table():
    assert median(range(1, 21)) == (10.5, 6, 15)
    assert median(range(1, 11)) == (5.5, 2, 9)
    assert median([3, math.inf, 1]) == (3, 1, math.inf)
