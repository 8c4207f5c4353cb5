"""Environments with known symmetries. Importing symtrail registers them."""

import gymnasium

gymnasium.register("symtrail/Grid-v0", "symtrail.envs.grid:Grid", max_episode_steps=200)
gymnasium.register(
    "symtrail/PredatorPrey-v0", "symtrail.envs.predator_prey:PredatorPrey", max_episode_steps=100
)
