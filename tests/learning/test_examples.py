import types
from pathlib import Path

from examples import cleanrl_dqn, paper_cartpole, torchrl_dqn
from tests.learning.groups import MIRROR, equivariance_error, on_arrays
from tests.learning.test_dqn import STATES


def test_five_lines_make_a_plain_loop_learn_the_mirror():
    lines = Path(cleanrl_dqn.__file__).read_text().splitlines()
    unmarked = [line for line in lines if not line.endswith("# symtrail")]
    assert len(lines) - len(unmarked) == 5
    plain = types.ModuleType("plain")
    exec("\n".join(unmarked), vars(plain))
    shared, alone = (
        equivariance_error(on_arrays(loop.train(1200)[0]), MIRROR, STATES)
        for loop in (cleanrl_dqn, plain)
    )
    assert shared < alone / 2


def test_the_torchrl_example_trains_on_partners():
    q, partners = torchrl_dqn.train(500)
    assert partners > 5000
    assert 1.5 < on_arrays(q)(STATES).mean() < 20


def test_the_paper_s_rule_finds_mirror_images_on_quantized_cartpole():
    pairs, mirrored = paper_cartpole.train(600)
    assert pairs >= 3
    assert mirrored > 0.3
