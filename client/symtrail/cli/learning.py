"""What `train` and `compare` share. It loads torch only when an agent is made."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import click
import gymnasium

from symtrail.cli import options
from symtrail.envs import make_env
from symtrail.errors import InvalidInputError
from symtrail.group import Group
from symtrail.settings import unique_name

if TYPE_CHECKING:
    from symtrail.agents import DQN

SYMMETRY_HELP = "auto, off, pairs, paper, or the file of a saved group."
_SCORING_SEEDS = 1_000_000


def agent_options(command: Callable) -> Callable:
    """The options of `Recipe.from_options`, and --episodes."""
    for option in (
        options.server_option,
        options.setting_options,
        click.option("--device", default="cpu", show_default=True, help="A torch device."),
        click.option(
            "--set",
            "hyperparameters",
            multiple=True,
            metavar="KEY=VALUE",
            callback=options.keywords,
            help="A hyperparameter of the agent. May be repeated.",
        ),
        options.env_arg_option,
        click.option(
            "--episodes",
            type=click.IntRange(1),
            default=10,
            show_default=True,
            help="Greedy episodes in one score.",
        ),
    ):
        command = option(command)
    return command


@dataclass(frozen=True)
class Recipe:
    """How to make an environment and an agent for it. It can be sent to a worker process."""

    env_id: str
    env_args: dict[str, Any]
    hyperparameters: dict[str, Any]
    device: str
    server: str | None
    detector_settings: dict[str, Any]

    @classmethod
    def from_options(
        cls,
        env_id: str,
        env_args: dict[str, Any],
        hyperparameters: dict[str, Any],
        device: str,
        server: str | None,
        **settings: Any,
    ) -> Self:
        settings = {name: value for name, value in settings.items() if value is not None}
        gamma = {"gamma": settings["gamma"]} if "gamma" in settings else {}
        return cls(env_id, env_args, gamma | hyperparameters, device, server, settings)

    def env(self) -> gymnasium.Env:
        return make_env(self.env_id, self.env_args)

    def agent(self, symmetry: str, seed: int, name: str | None = None) -> "DQN":
        from symtrail.agents import DQN, Hyperparameters

        Hyperparameters.checked(self.hyperparameters)  # so that none is taken for another argument
        return DQN(
            self.env(),
            parse_symmetry(symmetry),
            seed,
            server=self.server,
            name=name or unique_name(self.env_id),
            detector_settings=self.detector_settings,
            device=self.device,
            **self.hyperparameters,
        )

    @contextmanager
    def scorer(self, episodes: int, seed: int) -> Iterator[Callable[["DQN"], float]]:
        """Gives an agent's mean greedy return, always from the same start states."""
        from symtrail.agents.evaluation import mean_return

        with ExitStack() as stack:
            envs = [stack.enter_context(self.env()) for _ in range(episodes)]
            yield lambda agent: mean_return(agent.predict, envs, _SCORING_SEEDS + seed * episodes)


def parse_symmetry(text: str) -> str | Group:
    from symtrail.agents.inputs import MODES

    if text in MODES:
        return text
    if not Path(text).is_file():
        raise InvalidInputError(f"--symmetry is {text!r}; expected {SYMMETRY_HELP}")
    return Group.load(text)


def require_folder(path: Path | None) -> None:
    """Refuses now an output that could not be written after the training."""
    if path and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InvalidInputError(f"can't write {path}: {path.parent} is not a writable folder")


def use_one_thread() -> None:
    """Small networks are slower on several threads. OMP_NUM_THREADS overrides this."""
    import torch

    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
