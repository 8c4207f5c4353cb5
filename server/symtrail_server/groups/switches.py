"""Tests features that rarely change, such as contact sensors, on the steps where they do."""

from dataclasses import replace

import numpy as np

from symtrail_server.groups.frame import Element
from symtrail_server.groups.objection import DOUBT, Objection
from symtrail_server.groups.pairing import Pairing
from symtrail_server.groups.sample import Sample
from symtrail_server.groups.scan import Scan, softened
from symtrail_server.groups.transitions import Transitions

MIN_CHANGES = 100
MIN_PAIRS = 30
UNMOVED_SHARE = 0.3  # of both, for a lone feature that the element leaves in place
SOLE_SHARE = 4  # for an element that moves only such features, since no other test can object

_MAX_STEPS = 2048
_SLACK = 0.1
_STRETCH_STEPS = 64
_WORSE = 1.15
_DOUBT_Z = 1.5


class SwitchTests:
    """Among all steps, these would rarely be paired with each other, so they are paired apart."""

    def __init__(self, data: Transitions, sample: Sample, quiet: np.ndarray) -> None:
        self._all, self._quiet = data, quiet

        def changing(records: np.ndarray) -> np.ndarray:
            before, after = (data.frame.coordinates(records["rows"][:, end]) for end in (0, 1))
            return records[(abs(after - before) > data.resolution)[:, quiet].any(axis=1)]

        self._data = self._pairing = None
        sample = replace(sample, spread=changing(sample.spread), recent=changing(sample.recent))
        if len(sample.spread):
            self._data = Transitions(data.frame, replace(sample, rare=sample.rare[:0]), _MAX_STEPS)
            self._pairing = Pairing(self._data, np.arange(self._data.fair))

    def run(self, element: Element, coordinates: np.ndarray) -> tuple[list[Objection], str | None]:
        """Objections and missing evidence, given the coordinates of all states' images."""
        data = self._data
        if data is None or self._pairing is None:
            return [], None
        images = data.mapped_coordinates(element.states)
        real, mapped, places = self._pairing.pair_off(images, element.actions)
        objections = []
        if len(real):
            differences = data.outcomes(real, data.coordinates) - data.outcomes(mapped, images)
            differences[:, ~np.append(self._quiet, [False, False])] = 0
            scan = Scan(data, real, mapped, places)
            scores = scan.lean(softened(differences, data.outcome_resolution), _SLACK)
            objections.append(scan.objection(scores, "differs on average", self._quiet.sum()))
        objections.append(self._prediction(data, images))
        moved = self._moved(coordinates)
        # Left in place, a feature may still have a twin that it should be swapped with.
        share = 1 if self._quiet.sum() > 1 or (moved & self._quiet).any() else UNMOVED_SHARE
        share = SOLE_SHARE if self.are_all_that_moves(coordinates) else share
        if data.fair < share * MIN_CHANGES or len(real) < share * MIN_PAIRS:
            name = data.frame.name(int(self._quiet.argmax()))
            return objections, f"{name} has changed too rarely to be tested"
        return objections, None

    def are_all_that_moves(self, coordinates: np.ndarray) -> bool:
        return not self._moved(coordinates)[~self._quiet].any()

    def _moved(self, coordinates: np.ndarray) -> np.ndarray:
        return (abs(coordinates - self._all.coordinates) > 4 * self._all.resolution).any(axis=0)

    def _prediction(self, data: Transitions, images: np.ndarray) -> Objection:
        """Whether a linear fit predicts the images' changes worse than the real ones.

        This is keener than pairs are, but a lopsided policy can mislead it, so it never rejects.
        """
        (design, changes), (mapped_design, mapped_changes) = (
            (
                np.column_stack([np.ones(data.fair), values[data.source] / data.spread]),
                ((values[data.target] - values[data.source]) / data.spread)[:, self._quiet],
            )
            for values in (data.coordinates, images)
        )
        # A sensor that chatters through one episode must not outweigh all the other episodes.
        _, stretch, sizes = np.unique(
            data.time // _STRETCH_STEPS, return_inverse=True, return_counts=True
        )
        root = np.sqrt(1 / sizes[stretch])
        solver = np.linalg.pinv(design * root[:, None], rcond=1e-4) * root
        weights = solver @ changes
        leverage = np.bincount(stretch, np.einsum("sf,fs->s", design, solver))[stretch]
        left_out = (changes - design @ weights) / np.maximum(1 - leverage, 0.1)[:, None]
        worse = ((mapped_changes - mapped_design @ weights) ** 2 - _WORSE * left_out**2).sum(axis=1)
        worse = np.bincount(stretch, worse) / sizes
        score = worse.sum() / (np.linalg.norm(worse) + 1e-3)
        reason = f"{data.frame.name(int(self._quiet.argmax()))} changes in other circumstances"
        return Objection(DOUBT * min(max(float(score), 0) / _DOUBT_Z, 1), reason)
