"""Played episodes, and the same episodes written in each format."""

import csv
import itertools

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from symtrail.spaces import Layout


def play(env_id, episodes=12, **arguments):
    """The env, and each episode's observations, actions, rewards and whether it terminated."""
    env, random, played = gym.make(env_id, **arguments), np.random.default_rng(0), []
    for seed in range(episodes):
        observations, actions, rewards, ends = [env.reset(seed=seed)[0]], [], [], [False]
        while not any(ends):
            actions.append(int(random.integers(env.action_space.n)))
            observation, reward, *ends, _ = env.step(actions[-1])
            observations.append(observation)
            rewards.append(float(reward))
        played.append((observations, actions, rewards, bool(ends[0])))
    return env, played


def columns_of(env, played, closing_rows=False):
    """A table with one step per row."""
    layout, table = Layout(env.observation_space), []
    for episode, (observations, actions, rewards, terminated) in enumerate(played):
        rows, last = layout.flatten(observations).tolist(), len(actions) - 1
        for t in range(len(actions) + closing_rows):
            row = {"episode": episode} | {f"obs_{i}": value for i, value in enumerate(rows[t])}
            row["action"], row["reward"] = (actions[t], rewards[t]) if t <= last else (None, None)
            row["terminated"] = terminated and t == last
            if not closing_rows:
                row |= {f"next_obs_{i}": value for i, value in enumerate(rows[t + 1])}
            table.append(row)
    return {name: [row[name] for row in table] for name in table[0]}


def write_csv(path, columns):
    with open(path, "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [list(columns), *zip(*columns.values(), strict=True)]
        )
    return path


def write_episode_npz(path, env, played):
    observations, actions, rewards, terminated = zip(*played, strict=True)
    np.savez_compressed(
        path,
        observations=Layout(env.observation_space).flatten(list(itertools.chain(*observations))),
        actions=np.concatenate(actions),
        rewards=np.concatenate(rewards),
        lengths=list(map(len, actions)),
        terminated=terminated,
    )
    return path


def write_step_npz(path, env, played):
    """The layout of D4RL and of replay buffers."""
    columns = columns_of(env, played)

    def features(prefix):
        return np.array([v for name, v in columns.items() if name.startswith(prefix)]).T

    timeouts = np.diff(columns["episode"], append=-1) != 0
    np.savez(
        path,
        observations=features("obs_"),
        next_observations=features("next_obs_"),
        actions=columns["action"],
        rewards=columns["reward"],
        terminals=columns["terminated"],
        timeouts=timeouts,
    )
    return path


def write_parquet(path, env, played):
    """With each observation as one list."""
    columns = columns_of(env, played, closing_rows=True)
    features = [columns.pop(name) for name in list(columns) if name.startswith("obs_")]
    columns["observation"] = [list(row) for row in zip(*features, strict=True)]
    pq.write_table(pa.table(columns), path, row_group_size=50)
    return path


WRITERS = {
    "next.csv": lambda path, *log: write_csv(path, columns_of(*log)),
    "closing.csv": lambda path, *log: write_csv(path, columns_of(*log, closing_rows=True)),
    "episodes.npz": write_episode_npz,
    "steps.npz": write_step_npz,
    "steps.parquet": write_parquet,
}


def streamed(client, env, played, **settings):
    detector = client.detector("live", env.observation_space, env.action_space, **settings)
    for episode in played:
        detector.add_episode(*episode)
    return detector


def assert_same(one, other):
    """The same totals, keys, visits and scores."""
    summaries = []
    for detector in (one, other):
        detector.refresh()
        info, keys = detector.info(), detector.keys(10_000)
        layout = Layout(detector.observation_space)
        rows = layout.flatten(keys.observations)
        order = np.lexsort([keys.actions, *rows.T])
        x, y = order, np.roll(order, 1)
        scores = detector.similarity(
            layout.restore(rows[x]), keys.actions[x], layout.restore(rows[y]), keys.actions[y]
        )
        counts = info.episodes, info.steps, info.keys, info.counts
        summaries.append(
            (counts, rows[order].astype(np.float32), keys.actions[order], vars(scores))
        )
    np.testing.assert_equal(*summaries)
