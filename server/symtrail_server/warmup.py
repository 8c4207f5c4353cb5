"""Compiles the kernels before the first client has to wait for them."""

import numpy as np
from gymnasium.spaces import Discrete
from numba.core import event

from symtrail.episodes import TERMINATED, Batch, checked_batch
from symtrail.settings import Declaration, Settings
from symtrail.spaces import Layout
from symtrail_server.detector import Detector
from symtrail_server.pairs.images import first_distinct


def warm_up() -> None:
    detector = Detector(Declaration("warm-up", Layout(Discrete(4)), Discrete(2), Settings()))
    # From either of two states, one action pays and the other doesn't.
    episodes = np.arange(400)
    states = np.stack([episodes // 2 % 2, episodes % 2 + 2], axis=1).ravel()
    lengths, endings = np.ones(400, int), np.full(400, TERMINATED)
    batch = Batch(states, episodes % 2, episodes % 2, None, lengths, endings)
    keys = np.array([[0], [1]]), np.array([0, 0])
    with event.install_recorder("numba:compile") as compilations:
        detector.ingest(checked_batch(detector.declaration, batch))
        detector.similarity(keys, keys)
    if not compilations.buffer:
        return  # they came from numba's cache, and so will the rest, quickly, when first needed
    for rule in ("chi", "verified"):
        detector.configure({"rule": rule})
        detector.partners(keys, 8)
        detector.info()
        detector.list_pairs("")
    first_distinct(*keys, 1, keys[1][:0], 8)
