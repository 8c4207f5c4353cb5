"""Two losses that teach a Q-network what symmetric pairs say."""

from collections.abc import Callable
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symtrail.errors import InvalidInputError
from symtrail.spaces import map_parts

if TYPE_CHECKING:
    from symtrail import Pairs

QFunction = Callable[[Any], Tensor]
Preprocess = Callable[[Any], Any]


def symmetry_loss(q: QFunction, pairs: "Pairs", *, preprocess: Preprocess | None = None) -> Tensor:
    """The mean of (Q(x̄) − Q(x))² over the pairs, or 0 if there are none.

    Args:
        q: Maps a batch of observations to one row of Q values each.
        pairs: From `detector.sample_pairs` or `detector.partners`.
        preprocess: Turns observations into q's input. It gets them as tensors on q's device:
            int64 stays int64, and every other type becomes q's float type.
    """
    if not len(pairs):
        return _no_loss(q)
    start = pairs.action_start
    own = _values(q, pairs.observations, pairs.actions - start, preprocess)
    partner = _values(q, pairs.partner_observations, pairs.partner_actions - start, preprocess)
    return F.mse_loss(partner, own)


def shared_target_loss(
    q: QFunction,
    partners: "Pairs",
    targets: Tensor | np.ndarray,
    *,
    preprocess: Preprocess | None = None,
    criterion: Callable[..., Tensor] = F.mse_loss,
) -> Tensor:
    """Trains each row's partners on its TD target y: mean over rows of mean of (Q(x̄) − y)².

    A row's partners together weigh as much as the row does in a mean TD loss, and a row with no
    partner adds 0. No gradient flows into `targets`.

    Args:
        q: Maps a batch of observations to one row of Q values each.
        partners: `detector.partners(observations, actions)` for the batch.
        targets: One TD target per row of that batch.
        preprocess: As in `symmetry_loss`.
        criterion: Replaces the squared error, for example with `F.smooth_l1_loss`.
    """
    targets = torch.as_tensor(targets).detach()
    if not targets.ndim or targets.numel() != len(targets):
        raise InvalidInputError(f"targets has shape {tuple(targets.shape)}, expected (rows,)")
    if not len(partners):
        return _no_loss(q)
    rows = partners.rows
    if rows is None:
        raise InvalidInputError(
            "shared_target_loss needs detector.partners(observations, actions); "
            "the pairs of sample_pairs belong to no row, and suit symmetry_loss"
        )
    if rows.max() >= len(targets):
        raise InvalidInputError(f"got {len(targets)} targets, but partners of row {rows.max()}")
    columns = partners.partner_actions - partners.action_start
    values = _values(q, partners.partner_observations, columns, preprocess)
    own_targets = targets.reshape(-1).to(values)[_tensors(rows.astype(np.int64), values)]
    weights = _tensors(1 / (np.bincount(rows)[rows] * len(targets)), values)
    return (criterion(values, own_targets, reduction="none") * weights).sum()


def _values(
    q: QFunction, observations: Any, columns: np.ndarray, preprocess: Preprocess | None
) -> Tensor:
    like = _float_tensor_of(q)
    inputs = _tensors(observations, like)
    if preprocess is not None:
        inputs = _tensors(preprocess(inputs), like)
    values = q(inputs)
    if values.ndim != 2 or len(values) != len(columns) or values.shape[1] <= columns.max():
        raise InvalidInputError(
            f"q returned shape {tuple(values.shape)} for {len(columns)} observations; "
            "expected one row for each, with one column per action"
        )
    return values.gather(1, _tensors(columns.astype(np.int64)[:, None], values))[:, 0]


def _tensors(batch: Any, like: Tensor) -> Any:
    def convert(part: Any) -> Any:
        if isinstance(part, np.ndarray):
            # Copies, because arrays off the wire are read-only.
            dtype = None if part.dtype == np.int64 else like.dtype
            return torch.tensor(np.ascontiguousarray(part), dtype=dtype, device=like.device)
        return part.to(like.device) if isinstance(part, Tensor) else part

    return map_parts(convert, batch)


def _float_tensor_of(q: QFunction) -> Tensor:
    """A tensor with q's device and float type."""
    module = getattr(q, "__self__", q)  # a module's bound method will do
    owned = chain(module.parameters(), module.buffers()) if isinstance(module, nn.Module) else ()
    return next((tensor for tensor in owned if tensor.is_floating_point()), torch.empty(0))


def _no_loss(q: QFunction) -> Tensor:
    return _float_tensor_of(q).new_zeros((), requires_grad=True)
