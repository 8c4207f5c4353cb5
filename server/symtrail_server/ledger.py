"""All that a detector derives from its batches, and that a snapshot therefore holds."""

import json

import numpy as np

from symtrail.episodes import Batch
from symtrail.settings import Declaration
from symtrail_server.counts.steps import steps_of
from symtrail_server.counts.tally import Tally
from symtrail_server.groups import GroupFinder

REMEMBERED_WRITERS = 100_000
_WRITER_BYTES, _FEATURE_BYTES = 160, 32  # roughly; a feature has its bounds in several forms


class Ledger:
    def __init__(self, declaration: Declaration) -> None:
        self.tally = Tally(declaration)
        self.finder = GroupFinder(declaration.layout, declaration.n_actions)
        self.position = 0
        """How many batches it holds."""
        self.inferred_steps = 0
        self._action_start = declaration.action_start
        self._space_bytes = _FEATURE_BYTES * declaration.layout.width
        self._sequences: dict[str, int] = {}

    @property
    def nbytes(self) -> int:
        writers = _WRITER_BYTES * len(self._sequences)
        return self.tally.nbytes + self.finder.nbytes + self._space_bytes + writers

    def has(self, batch: Batch) -> bool:
        return bool(batch.writer) and batch.sequence <= self._sequences.get(batch.writer, 0)

    def add(self, batch: Batch) -> None:
        steps = steps_of(batch, self._action_start)
        self.tally.add(batch, steps)
        if len(steps.rows):
            self.finder.observe(
                batch.observations, steps.rows, steps.actions, steps.rewards, steps.terminated
            )
        if batch.writer:
            self._sequences.pop(batch.writer, None)
            self._sequences[batch.writer] = batch.sequence
            if len(self._sequences) > REMEMBERED_WRITERS:
                del self._sequences[next(iter(self._sequences))]
        self.position += 1

    def state(self) -> dict[str, np.ndarray]:
        """Arrays that later batches leave as they are."""
        own = json.dumps([self.inferred_steps, self._sequences]).encode()
        parts = {"tally": self.tally.state(), "finder": self.finder.state()}
        return {"ledger": np.frombuffer(own, np.uint8)} | {
            f"{part}/{name}": array for part in parts for name, array in parts[part].items()
        }

    def restore(self, position: int, state: dict[str, np.ndarray]) -> None:
        def part(prefix: str) -> dict[str, np.ndarray]:
            return {n.removeprefix(prefix): a for n, a in state.items() if n.startswith(prefix)}

        self.tally.restore(part("tally/"))
        self.finder.restore(part("finder/"))
        self.inferred_steps, self._sequences = json.loads(state["ledger"].tobytes())
        self.position = position
