import re
import subprocess
from pathlib import Path

from examples import tabular_q_learning
from tests.tools import require

NODE_EXAMPLE = Path(__file__).parents[1] / "examples" / "node"


def test_the_tabular_example_learns_faster_with_partners():
    assert tabular_q_learning.train(share=True) < 20 < tabular_q_learning.train(share=False)


def test_the_node_agent_learns_faster_with_partners(server, remote):
    if not (NODE_EXAMPLE / "node_modules").exists():
        subprocess.run([require("npm"), "ci", "--no-audit"], cwd=NODE_EXAMPLE, check=True)
    command = [require("node"), NODE_EXAMPLE / "q_learning.js", server.address, "3"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    alone, with_partners = map(int, re.findall(r"(\d+) steps", printed))
    assert 2 * with_partners < alone
    assert remote.detectors() == []
