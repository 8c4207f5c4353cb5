import json
import subprocess

import pytest
from click.testing import CliRunner

from symtrail.cli import main
from tests.servers import SYMTRAIL


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_discover_prints_pairs_of_cells_equally_far_from_the_goal():
    result = run("discover", "symtrail/Grid-v0", "--env-arg", "size=5", "--steps", 5000, "--json")
    found = json.loads(result.stdout)
    assert (found["steps"], found["keys"], len(found["examples"])) == (5000, 96, 10)
    for example in found["examples"]:
        cells = divmod(example["observation"], 5), divmod(example["partner_observation"], 5)
        assert len({abs(row - 2) + abs(column - 2) for row, column in cells}) == 1


def test_discover_from_a_second_process_finds_the_same(server, remote):
    arguments = ["discover", "Blackjack-v1", "--steps", "3000", "--rule", "chi", "--name", "cards"]
    served = subprocess.run(
        [*SYMTRAIL, *arguments, "--server", server.address], capture_output=True, text=True
    )
    assert served.stdout == run(*arguments).stdout
    assert "symmetric pairs" in served.stdout
    assert remote.detector("cards").info().steps == 3000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["NoSuchEnv-v0"], "NoSuchEnv"),
        (["Pendulum-v1"], "DiscretizeAction"),
        (["CartPole-v1", "--threshold", 2], "threshold"),
        (["CartPole-v1", "--observation-quantum", "a,b"], "numbers between commas"),
        (["symtrail/Grid-v0", "--env-arg", "reward=dense"], "'shaped' or 'goal'"),
    ],
)
def test_a_mistake_gets_a_message_and_exit_code_2(arguments, message):
    result = run("discover", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_discover_says_cartpoles_mirror_in_words():
    assert "negate all four features, swap actions 0 and 1" in run("discover", "CartPole-v1").stdout


@pytest.mark.parametrize("home", ["--server", "--data-dir"])
def test_ingest_info_export_and_report(server, remote, tmp_path, home):
    where = home, server.address if home == "--server" else tmp_path / "data"
    log = tmp_path / "walk.csv"
    log.write_text("obs,action,reward,terminated\n0,1,0,no\n1,2,1,yes\n")
    assert (
        "Added 1 episodes to walk: 2 steps" in run("ingest", log, "--env", "Taxi-v4", *where).stdout
    )
    assert "nothing was added" in run("ingest", log, *where).stdout
    assert run("info", *where).stdout.split()[6:9] == ["walk", "1", "2"]
    assert json.loads(run("info", "walk", "--json", *where).stdout)["keys"] == 2
    written = json.loads(run("export", "walk", tmp_path / "out", "--json", *where).stdout)["files"]
    assert [name.rsplit("/", 1)[1] for name in written] == ["episodes.npz", "pairs.csv"]
    assert run("report", "walk", "-o", tmp_path / "walk.html", *where).exit_code == 0
    assert "Symmetries of walk" in (tmp_path / "walk.html").read_text()
    for failing in (["info", "other"], ["report", "walk", "-o", tmp_path / "no" / "page.html"]):
        result = run(*failing, *where)
        assert (result.exit_code, result.stderr[:7]) == (1, "Error: ")


@pytest.mark.parametrize("command", main.commands)
def test_every_command_has_help(command):
    assert main.commands[command].help.split()[0] in run(command, "--help").stdout
