"""Minari data sets."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from symtrail.episodes import Batch
from symtrail.errors import InvalidInputError, MissingExtraError
from symtrail.files.source import Chunk, Source
from symtrail.spaces import Layout

try:
    import minari
except ImportError:
    raise MissingExtraError("Reading a Minari data set", "minari") from None

_DAMAGE = (OSError, ValueError, LookupError, AssertionError, TypeError)


def open_minari(where: str) -> Source:
    """`where` is a data set's folder, or the id of one on this machine. Nothing is downloaded."""
    folder = Path(where)
    try:
        if folder.is_dir():
            data = minari.MinariDataset(folder / "data" if (folder / "data").is_dir() else folder)
        else:
            data = minari.load_dataset(where, download=False)
    except ImportError:
        raise MissingExtraError("Reading this data set's format", "minari") from None
    except _DAMAGE as error:
        raise InvalidInputError(f"it is no file, and no Minari data set: {error}") from None
    layout = Layout(data.observation_space)

    def chunks() -> Iterator[Chunk]:
        try:
            for episode in data.iterate_episodes():
                yield _chunk(layout, episode)
        except InvalidInputError:
            raise
        except _DAMAGE as error:
            raise InvalidInputError(f"the data set is damaged: {error}") from None

    return Source(chunks, data.observation_space, data.action_space)


def _chunk(layout: Layout, episode: minari.EpisodeData) -> Chunk:
    steps = len(episode.actions)
    try:
        rows = layout.flatten(episode.observations)
        if (len(rows), len(episode.rewards)) != (steps + 1, steps):
            raise InvalidInputError(
                f"it has {len(rows)} observations and {len(episode.rewards)} rewards for {steps} "
                f"actions, and needs {steps + 1} and {steps}"
            )
        if np.any(episode.terminations[:-1]):
            raise InvalidInputError("it terminates before its last step")
    except InvalidInputError as error:
        raise InvalidInputError(f"episode {episode.id}: {error}") from None
    ends = np.array([steps]), np.array([int(np.any(episode.terminations))])
    batch = Batch(rows, episode.actions, episode.rewards, None, *ends)
    return Chunk(batch, lambda _, step: f"step {step} of episode {episode.id}")
