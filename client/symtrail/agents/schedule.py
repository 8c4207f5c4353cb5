"""How much the agent explores and trains at each step."""

from dataclasses import dataclass
from typing import Any

from symtrail.agents.hyperparameters import Hyperparameters

_CURIOUS_EPSILON = 0.25
_FIRST_HORIZON = 6
_MOST_COOLING = 10


@dataclass
class Schedule:
    """Its clock starts once the agent is *informed*: once some step shows that returns differ.

    Until then every policy has earned the same, so the agent seeks novelty instead.
    """

    settings: Hyperparameters
    steps: int = 0
    first_reward: float | None = None
    informed_at: int | None = None
    owed_updates: float = 0.0

    @property
    def informed(self) -> bool:
        return self.informed_at is not None

    def advance(self, reward: float, terminated: bool) -> bool:
        """Counts a step, and says whether it is the one that informs."""
        self.steps += 1
        if self.first_reward is None:
            self.first_reward = reward
        if not self.informed and (reward != self.first_reward or (terminated and reward != 0)):
            self.informed_at = self.steps
        return self.informed_at == self.steps

    def epsilon(self) -> float:
        settings = self.settings
        if self.steps < settings.learning_starts:
            return 1.0
        epsilon = 1 / (1 + self._informed_steps() / settings.exploration_steps)
        if self.informed_at is None or self.informed_at > settings.learning_starts:
            epsilon = min(epsilon, _CURIOUS_EPSILON)  # the policy is better than chance already
        return max(epsilon, settings.final_epsilon)

    def discount(self) -> float:
        """A short horizon keeps the gaps between actions above the errors of an early fit."""
        horizon = _FIRST_HORIZON + self._informed_steps() * self.settings.horizon_growth
        return min(self.settings.gamma, 1 - 1 / horizon if self.informed else 1)

    def learning_rate(self) -> float:
        return self.settings.learning_rate / min(max(1, self._slowdown() / 2), _MOST_COOLING)

    def take_updates(self, steps: int, burst: int) -> int:
        """How many bursts of updates are due, now that `steps` more steps have passed."""
        settings = self.settings
        rate = min(settings.final_updates_per_step, settings.updates_per_step)
        if self.informed:
            rate = max(rate, settings.updates_per_step / self._slowdown())
        bursts, self.owed_updates = divmod(self.owed_updates + steps * rate, burst)
        return int(bursts)

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "settings"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.state_dict():
            setattr(self, name, state[name])

    def _slowdown(self) -> float:
        return max(1, self._informed_steps() / self.settings.intensive_steps)

    def _informed_steps(self) -> int:
        return 0 if self.informed_at is None else self.steps - self.informed_at
