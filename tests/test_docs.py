"""Every `python` and `sh` block of the manual runs, and prints what its `# prints` lines say.

Commands that set up a machine, or run for minutes, are `console` blocks. Other tests cover those.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.tools import require

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNERS = {"python": [sys.executable, "-c"], "sh": ["bash", "-euc"]}


def code_of(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))


EXAMPLES = {f"{p.name} {kind}": (p, kind) for p in PAGES for kind in RUNNERS if code_of(p, kind)}


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_pages_examples_run(server, remote, tmp_path, example):
    page, language = EXAMPLES[example]
    code = code_of(page, language).replace("127.0.0.1:50051", server.address)
    if "grpcurl" in code:
        require("grpcurl")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [*RUNNERS[language], code]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for expected in re.findall(r"# prints (.+)", code):
        assert expected in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
