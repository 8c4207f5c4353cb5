"""Finds a reinforcement-learning task's symmetries and hands them to any Q-learner."""

from symtrail import envs as envs
