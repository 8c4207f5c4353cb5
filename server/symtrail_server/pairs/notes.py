"""Says in plain words why pairs are withheld or doubtful, and what would help."""

import numpy as np

from symtrail.settings import Declaration
from symtrail_server.pairs.agreement import CLOSE_ACTIONS, MARGIN, OWN_ERROR, Agreement, doubts
from symtrail_server.pairs.index import Index

NO_STEPS = "No steps have been recorded yet."

_SHAPING = "Potentials (reward shaping) would make trails differ from key to key."
_QUANTUM = "Set observation_quantum, so that nearby observations count as one key."


def too_few_keys(declaration: Declaration, steps: int, n_keys: int) -> str:
    if not steps:
        return NO_STEPS
    settings = declaration.settings
    problem = (
        f"Of {n_keys:,} keys, fewer than two have {settings.min_visits} visits and a trail of "
        f"length {settings.min_length}."
    )
    return f"{problem} {_QUANTUM if _needs_quantum(declaration) else 'More visits would help.'}"


def unsettled(gamma: float) -> str:
    return (
        f"The estimated values don't settle at gamma = {gamma}: the recorded transitions hold a "
        "cycle that pays, or costs, without end. More exploration or a lower gamma would help."
    )


def no_spread(agreement: Agreement) -> str:
    if agreement.table.any():
        return (
            "No two keys are known to differ in value yet, so agreement would mean nothing. "
            "More visits would help."
        )
    return (
        "Every key has the same estimated value, as happens before a sparse reward is first "
        "found, so agreement would mean nothing. More exploration would help."
    )


def on_chi(index: Index, any_pairs: bool) -> str:
    if not any_pairs:
        return _unlike_trails(index) or (
            f"No two keys reach chi = {index.threshold}, which needs similar numbers of visits. "
            "More visits or a lower threshold would help."
        )
    shares = index.dense / index.masses
    typical = np.median(np.minimum(shares, shares.mean(axis=1, keepdims=True)).sum(axis=0))
    if typical < 0.8 or len(index.masses) < 4:
        return ""
    return (
        f"Trails are too alike for chi to mean much: a typical key shares {typical:.0%} of its "
        f"trails with the average of all keys, so many of these pairs are false. {_SHAPING} Or use "
        'rule="verified".'
    )


def on_verified(
    declaration: Declaration, index: Index, agreement: Agreement, n_keys: int, n_pairs: int
) -> str:
    errors = doubts(agreement.table)
    doubtful = np.count_nonzero(MARGIN * np.sqrt(2) * errors > agreement.tolerance)
    rare = n_keys - len(errors)
    close = np.count_nonzero(agreement.table[:, OWN_ERROR] == CLOSE_ACTIONS)
    if 2 * close > n_keys:
        return (
            f"For {close:,} of {n_keys:,} keys, the state's actions differ in value by less than "
            "the task's noise. Sharing targets there would make a learner's policy worse, so "
            "they get no partners. More visits help only if they reveal larger differences."
        )
    if 2 * (doubtful + rare + close) <= n_keys:
        if n_pairs:
            return ""
        return _unlike_trails(index) or (
            "No two keys have both similar trails and equal values. The task may have no symmetry."
        )
    remedy = (
        _QUANTUM
        if _needs_quantum(declaration) and rare > doubtful
        else "More visits would help, above all to actions not yet tried."
    )
    return (
        f"Of {n_keys:,} keys, {rare:,} have too few visits and {doubtful:,} have values too "
        f"uncertain to confirm most pairs. {remedy}"
    )


def _unlike_trails(index: Index) -> str:
    unshared = index.weights[index.commonness == 0].sum() / index.masses.sum()
    if unshared < 0.9:
        return ""
    return (
        "Hardly any trail follows two different keys. If rewards are noisy or continuous, set "
        "reward_quantum, so that nearby rewards count as one."
    )


def _needs_quantum(declaration: Declaration) -> bool:
    return bool(declaration.layout.is_float.any()) and not declaration.settings.observation_quantum
