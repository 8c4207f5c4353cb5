"""Settings, episodes, pairs and groups on the wire. `put_*` fills a message in place."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from symtrail.backend import Keys
from symtrail.episodes import Batch
from symtrail.errors import InvalidInputError, LimitError
from symtrail.group import Check, Evidence, Group, Verdict
from symtrail.group_file import ARRAY_NAMES
from symtrail.settings import Declaration, Settings
from symtrail.spaces import Layout, require_discrete
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.values import Info, Pairs, Similarity
from symtrail.wire import spaces, tensors

MAX_GROUP_NUMBERS = 1 << 23
_NARROW_TYPES = [np.iinfo(kind) for kind in (np.int8, np.uint8, np.int16, np.uint16, np.int32)]


def settings_message(settings: Mapping[str, Any]) -> pb.Settings:
    given = dict(settings)
    if isinstance(given.get("observation_quantum"), float):
        given["observation_quantum"] = [given["observation_quantum"]]
    return pb.Settings(**given)


def get_settings(message: pb.Settings) -> dict[str, Any]:
    """Only the settings that are set."""
    tensors.require_few(len(message.observation_quantum), "observation_quantum")
    return {
        field.name: list(value) if field.name == "observation_quantum" else value
        for field, value in message.ListFields()
    }


def declaration_message(declaration: Declaration) -> pb.Detector:
    settings = settings_message(asdict(declaration.settings))
    message = pb.Detector(name=declaration.name, settings=settings, uid=declaration.uid)
    spaces.put(message.observation_space, declaration.layout.space)
    spaces.put(message.action_space, declaration.action_space)
    return message


def get_declaration(message: pb.Detector) -> Declaration:
    observation_space = spaces.get(message.observation_space, "observation_space")
    action_space = spaces.get(message.action_space, "action_space")
    if observation_space is None or action_space is None:
        raise InvalidInputError("a detector needs both its spaces")
    settings = Settings().changed(get_settings(message.settings))
    return Declaration(
        message.name,
        Layout(observation_space),
        require_discrete(action_space),
        settings,
        message.uid,
    )


def put_batch(message: pb.Episodes, batch: Batch) -> None:
    tensors.put(message.observations, _narrowed(batch.observations))
    tensors.put(message.actions, _narrowed(batch.actions))
    tensors.put(message.rewards, batch.rewards)
    tensors.put(message.potentials, batch.potentials)
    message.lengths.extend(batch.lengths.tolist())
    message.endings.extend(batch.endings.tolist())
    message.lookahead, message.detector_uid = batch.lookahead, batch.detector_uid
    message.writer, message.sequence = batch.writer, batch.sequence


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Indices and actions rarely need more than a quarter of their 64 bits."""
    if array.dtype != np.int64 or not array.size:
        return array
    low, high = array.min(), array.max()
    fitting = (kind.dtype for kind in _NARROW_TYPES if kind.min <= low and high <= kind.max)
    return array.astype(next(fitting, array.dtype), copy=False)


def get_batch(message: pb.Episodes) -> Batch:
    """The batch as it was sent, not yet checked."""
    tensors.require_few(max(len(message.lengths), len(message.endings)), "lengths or endings")
    return Batch(
        tensors.get(message.observations, "observations"),
        tensors.get(message.actions, "actions"),
        tensors.get(message.rewards, "rewards"),
        tensors.get_optional(message, "potentials"),
        np.array(message.lengths, np.int64),
        np.array(message.endings, np.int64),
        message.lookahead,
        message.writer,
        message.sequence,
        message.detector_uid,
    )


def put_keys(message: pb.Keys, keys: Keys, plain: bool = False) -> None:
    tensors.put(message.observations, keys[0], plain)
    tensors.put(message.actions, keys[1], plain)


def get_keys(message: pb.Keys, prefix: str = "") -> Keys:
    return (
        tensors.get(message.observations, f"{prefix}observations"),
        tensors.get(message.actions, f"{prefix}actions"),
    )


def put_pairs(message: pb.Pairs, pairs: Pairs, plain: bool, *, keys: bool = True) -> None:
    if keys:
        put_keys(message.keys, (pairs.observations, pairs.actions), plain)
    put_keys(message.partners, (pairs.partner_observations, pairs.partner_actions), plain)
    tensors.put(message.scores, pairs.scores, plain)
    tensors.put(message.rows, pairs.rows, plain)
    message.revision = pairs.revision


def get_pairs(message: pb.Pairs, asked: Keys | None = None) -> Pairs:
    """`asked` are the keys whose partners these are, if any."""
    if asked is None:
        keys, rows = get_keys(message.keys), None
    else:
        rows = tensors.get(message.rows, "rows")
        keys = asked[0].take(rows, axis=0), asked[1].take(rows)
    scores = tensors.get(message.scores, "scores")
    return Pairs(*keys, *get_keys(message.partners), scores, rows, revision=message.revision)


def similarity_message(similarity: Similarity, plain: bool) -> pb.GetSimilarityResponse:
    message = pb.GetSimilarityResponse()
    for name, column in vars(similarity).items():
        tensors.put(getattr(message, name), column, plain)
    return message


def get_similarity(message: pb.GetSimilarityResponse) -> Similarity:
    return Similarity(*(tensors.get(getattr(message, f.name), f.name) for f in fields(Similarity)))


def put_group(message: pb.Group, group: Group, plain: bool = False) -> None:
    for name in ARRAY_NAMES:
        tensors.put(getattr(message, name), getattr(group, name), plain)
    if group.evidence:
        message.evidence.CopyFrom(pb.Evidence(**asdict(group.evidence)))
    message.description = str(group)


def get_group(message: pb.Group) -> Group:
    arrays = {name: tensors.get_optional(message, name) for name in ARRAY_NAMES}
    # Checking a group takes several copies of it, at eight bytes a number.
    if any(array is not None and array.size > MAX_GROUP_NUMBERS for array in arrays.values()):
        raise LimitError(f"a group that is sent is limited to {MAX_GROUP_NUMBERS:,} numbers")
    return Group(**arrays, evidence=_get_evidence(message))


def check_message(check: Check) -> pb.CheckGroupResponse:
    return pb.CheckGroupResponse(**asdict(check))


def get_check(message: pb.CheckGroupResponse) -> Check:
    return Check(Verdict(message.verdict), message.reason, _get_evidence(message))


def info_message(info: Info) -> pb.GetInfoResponse:
    settings: Any = settings_message(asdict(info.settings))
    return pb.GetInfoResponse(**vars(info) | {"settings": settings})


def get_info(message: pb.GetInfoResponse) -> Info:
    settings: Any = Settings().changed(get_settings(message.settings))
    return Info(**_same_fields(Info, message) | {"settings": settings})


def _get_evidence(message: pb.Group | pb.CheckGroupResponse) -> Evidence | None:
    if not message.HasField("evidence"):
        return None
    return Evidence(**_same_fields(Evidence, message.evidence))


def _same_fields(kind: type, message: object) -> dict[str, Any]:
    return {field.name: getattr(message, field.name) for field in fields(kind)}
