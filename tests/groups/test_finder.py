import io
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks import group_tasks as tasks
from benchmarks.group_tasks import CARTPOLE, GRID, LANDER, LATE, SKEWED, SYMMETRIC, Task
from benchmarks.groups import pieces
from symtrail.errors import InvalidInputError
from symtrail.group import Group, Verdict
from symtrail.spaces import Layout
from symtrail_server.groups import GroupFinder
from symtrail_server.groups.frame import Element, Frame, generated, order_of
from symtrail_server.groups.tallies import split_digits

SEED = 100


def feed(finder, layout, piece):
    observations, actions, rewards, ended = piece
    steps = np.arange(len(actions))
    terminated = (steps == steps[-1]) & ended
    finder.observe(layout.flatten(observations), steps, actions, rewards, terminated)


def watch(task, steps, env=None, learner=False, infer=True):
    """The finder after `steps`, and each step at which it inferred with the group it served."""
    env = env or task.make(SEED)
    layout = Layout(env.observation_space)
    finder, history = GroupFinder(layout, int(env.action_space.n)), []
    for piece, step, _ in pieces(replace(task, steps=steps), env, SEED, learner):
        feed(finder, layout, piece)
        if infer and finder.due:
            history.append((step, finder.infer(finder.snapshot()).group))
    return finder, history


def found(task, steps, env=None):
    finder, _ = watch(task, steps, env, infer=False)
    return finder.infer(finder.snapshot())


@pytest.mark.parametrize(
    ("name", "steps"),
    [("CartPole", 400), ("Pendulum", 1000), ("grid", 4000), ("PredatorPrey", 3000)],
)
def test_finds_the_whole_group_in_disguise(name, steps):
    task = SYMMETRIC[name]
    env = tasks.Disguise(task.make(SEED), SEED)
    assert found(task, steps, env).group == env.disguised(task.group)


def test_finds_a_swap_among_32_features():
    env = SYMMETRIC["synthetic"].make(SEED)
    assert found(SYMMETRIC["synthetic"], 2000, env).group == env.unwrapped.group


def test_rescaled_swaps_close_despite_rounding():
    lander = gym.make("LunarLander-v3")
    for seed in range(SEED, SEED + 60):
        env = tasks.Disguise(lander, seed)
        truth, frame = env.disguised(LANDER), Frame(Layout(env.observation_space), 4)
        targets = abs(truth.matrices[1]).argmax(axis=0)
        states = frame.signed_permutation(targets, np.sign(truth.matrices[1][targets, range(8)]))
        assert generated([Element(states, truth.action_permutations[1])]) == truth


def test_each_product_of_rescaled_maps_generates_a_subgroup():
    grid = gym.make("symtrail/Grid-v0", observation="coordinates")
    for seed in range(SEED, SEED + 30):
        frame = Frame(Layout(tasks.Disguise(grid, seed).observation_space), 1)
        moves = ([1, 0], [1, 1]), ([0, 1], [1, -1])
        maps = [frame.signed_permutation(*map(np.array, move)) for move in moves]
        square = generated([Element(states, np.array([0])) for states in maps])
        assert all(generated([Element.of(square, g)]) <= square for g in range(1, 8))


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(1, 3))
def test_orders_are_counted_as_the_groups_themselves_give_them(seed, count):
    random, frame = np.random.default_rng(seed), Frame(Layout(spaces.Box(1, 7, (3,))), 1)
    moves = [(random.permutation(3), random.choice([-1, 1], 3)) for _ in range(count)]
    elements = [Element(frame.signed_permutation(*move), np.array([0])) for move in moves]
    assert order_of(elements, 16) == min(len(generated(elements)), 17)


def test_a_few_landings_say_nothing_for_swapping_the_legs_alone():
    env = tasks.Disguise(gym.make("LunarLander-v3"), 15)  # its first landings happen to agree
    truth, layout = env.disguised(LANDER), Layout(env.observation_space)
    finder = GroupFinder(layout, 4)
    for piece, _, _ in pieces(replace(SYMMETRIC["LunarLander"], steps=1500), env, 15, False):
        feed(finder, layout, piece)
        found = finder.infer(finder.snapshot()) if finder.due else finder.finding
        assert found.group in (None, truth)
        assert not found.candidate or (found.candidate.action_permutations != range(4)).any()


def test_lander_needs_its_leg_swap():
    finder, _ = watch(SYMMETRIC["LunarLander"], 12_000, infer=False)
    assert finder.infer(finder.snapshot()).group == LANDER
    legs_alone = Group.from_generators(
        None, [[0, 1, 2, 3]], permutations=[[0, 1, 2, 3, 4, 5, 7, 6]]
    )
    no_legs = Group.reflection([-1, 1, -1, 1, -1, -1, 1, 1], [0, 3, 2, 1])
    assert finder.check(finder.sample(), legs_alone).verdict == Verdict.REJECTED
    assert not finder.check(finder.sample(), no_legs)


@pytest.mark.parametrize("name", SKEWED)
def test_serves_no_false_element(name):
    task = SKEWED[name]
    _, history = watch(task, 3500 if task.group else 1500)
    assert all(group in (None, task.group) for _, group in history)
    assert history[-1][1] == task.group


@pytest.mark.parametrize("name", LATE)
def test_late_asymmetry_is_retracted_for_good(name):
    env = gym.wrappers.TimeLimit(tasks.SkewedCartPole(name.removeprefix("late-"), 2000), 500)
    _, history = watch(LATE[name], 5000, env)
    first = env.unwrapped.first_evidence
    assert all(group == CARTPOLE for step, group in history if 400 < step < first)
    assert not any(group for step, group in history if step > first + 1000)
    assert any(group is None for step, group in history if first <= step <= first + 1000)


def test_a_lopsided_learner_keeps_its_group():
    _, history = watch(SYMMETRIC["CartPole"], 8000, learner=True)
    assert all(group == CARTPOLE for step, group in history if step > 1000)


def test_noisy_rewards_offsets_and_constant_features_in_a_dict():
    rng, shift = np.random.default_rng(0), np.float32([100, 0, 0, 0])
    env = gym.make("CartPole-v1")
    box = spaces.Box(env.observation_space.low + shift, env.observation_space.high + shift)
    space = spaces.Dict(cart=box, level=spaces.Discrete(3))
    env = gym.wrappers.TransformObservation(env, lambda x: {"cart": x + shift, "level": 1}, space)
    env = gym.wrappers.TransformReward(env, lambda reward: reward + rng.normal())
    mirror = Group.reflection([-1, -1, -1, -1, 1], [1, 0], centre=[100, 0, 0, 0, 0])
    assert found(SYMMETRIC["CartPole"], 2500, env).group == mirror


def test_blackjack_has_no_group():
    _, history = watch(Task(lambda seed: gym.make("Blackjack-v1"), None, 0), 6000)
    assert history
    assert not any(group for _, group in history)


def test_candidate_is_withheld_until_something_varies():
    finding = found(replace(SYMMETRIC["Acrobot"], from_first_goal=False), 1000)
    assert finding.group is None
    assert str(tasks.ACROBOT) in finding.reason
    assert "never varied" in finding.reason


def test_check_gives_three_verdicts_and_leaves_due_alone():
    finder, _ = watch(SYMMETRIC["CartPole"], 100, infer=False)
    assert finder.check(finder.sample(), CARTPOLE).verdict == Verdict.UNDECIDED
    finder, _ = watch(SYMMETRIC["CartPole"], 1000, infer=False)
    assert finder.check(finder.sample(), CARTPOLE)
    state_alone = Group.reflection([-1] * 4, [0, 1])
    assert finder.check(finder.sample(), state_alone).verdict == Verdict.REJECTED
    with pytest.raises(InvalidInputError):
        finder.check(finder.sample(), GRID)
    assert finder.due


def test_discrete_observations_cost_nothing():
    finder, history = watch(Task(lambda seed: gym.make("symtrail/Grid-v0"), None, 0), 500)
    assert (history, finder.nbytes) == ([], 0)
    assert "Discrete" in finder.infer(finder.snapshot()).reason


def test_restored_finder_continues_alike():
    task = SYMMETRIC["CartPole"]
    env = task.make(0)
    layout = Layout(env.observation_space)
    original, restored, file = watch(task, 600)[0], GroupFinder(layout, 2), io.BytesIO()
    np.savez(file, **original.state())
    file.seek(0)
    restored.restore(dict(np.load(file, allow_pickle=False)))
    assert restored.finding.group == CARTPOLE
    for piece, _, _ in pieces(task, env, 0, learner=False):
        for finder in (original, restored):
            feed(finder, layout, piece)
            if finder.due:
                finder.infer(finder.snapshot())
        assert restored.finding.group.evidence == original.finding.group.evidence
    with pytest.raises(InvalidInputError):
        restored.restore({})


@settings(derandomize=True, deadline=None, max_examples=25)
@given(sizes=st.lists(st.sampled_from([1, 7, 300, 5000, 70_000]), min_size=1, max_size=8))
def test_sample_is_bounded_true_and_keeps_rare_events(sizes):
    finder, total = GroupFinder(Layout(spaces.Box(0, 1e6, (1,))), 2, max_bytes=1 << 16), 0
    for size in sizes:
        times = np.arange(total, total + size)
        rows = np.arange(total, total + size + 1, dtype=np.float32)[:, None]
        rewards = np.float32(times % 20_000 == 4999)
        finder.observe(rows, np.arange(size), times % 2, rewards, times % 30_000 == 77)
        rows[:] = -1  # the caller may reuse its arrays
        total += size
    sample = finder.sample()
    assert finder.nbytes <= 1 << 16
    for part in (sample.spread, sample.recent, sample.rare):
        assert np.array_equal(part["rows"][..., 0], part["time"][:, None] + [0, 1])
    assert sorted(sample.recent["time"]) == list(range(total - len(sample.recent), total))
    assert {*range(4999, total, 20_000), *range(77, total, 30_000)} <= set(sample.rare["time"])
    assert sample.spread["time"].max() >= 0.9 * (total - 1)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(seed=st.integers(0, 10**6))
def test_any_small_space_is_searched_without_error(seed):
    rng = np.random.default_rng(seed)
    shape = [(1,), (3,), (3, 3), (4, 5, 3)][rng.integers(4)]
    dtype = [np.float32, np.float16, np.uint8, np.bool_][rng.integers(4)]
    layout, n_actions = Layout(spaces.Box(0, 1, shape, dtype)), int(rng.integers(1, 4))
    rows = rng.random((301, layout.width)) * rng.choice([0, 1, 2], layout.width)
    rewards = np.float32(rng.random(300) < rng.choice([0, 0.01, 0.5]))
    finder = GroupFinder(layout, n_actions)
    actions = rng.integers(rng.integers(n_actions) + 1, size=300)
    ends = rng.random(300) < rng.choice([0, 0.01, 1])
    finder.observe(rows.astype(dtype), np.arange(300), actions, rewards, ends)
    finding = finder.infer(finder.snapshot())
    assert finding.group or finding.reason


def test_split_digits_bounds_fishers_test():
    for hits, other, trials, other_trials in ((5, 0, 5, 5), (30, 10, 50, 60), (1, 9, 20, 12)):
        table = [[hits, trials - hits], [other, other_trials - other]]
        exact = min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
        bound = 10 ** -split_digits(*np.array([hits, other, trials, other_trials]))
        assert 0.999 * exact <= bound <= 1.1 * exact
