"""Merges a group's images of some keys with the partners that the rule found for them."""

import numpy as np

from symtrail_server.jit import inlined, kernel


@kernel
def first_distinct(
    words: np.ndarray, actions: np.ndarray, n_keys: int, owners: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each key's first `limit` distinct partners: whose they are, and where in `words` they lie.

    `words` and `actions` hold the keys, then each element's images of them, then the rule's
    partners, which are distinct already, and sorted by their `owners`.
    """
    n_images = len(actions) - len(owners)
    rows, chosen = np.empty(len(actions), np.int64), np.empty(len(actions), np.int64)
    count = found = 0
    for key in range(n_keys):
        first, image, images_end = count, key + n_keys, count
        while image < n_images or (found < len(owners) and owners[found] == key):
            if image < n_images:
                entry, image, images_end = image, image + n_keys, count
            else:
                entry, found = n_images + found, found + 1
            new = count - first < limit and not _same(words, actions, entry, key)
            for earlier in range(first, images_end):
                new = new and not _same(words, actions, entry, chosen[earlier])
            if new:
                rows[count], chosen[count] = key, entry
                count += 1
                images_end = count if entry < n_images else images_end
    return rows[:count], chosen[:count]


@inlined
def _same(words: np.ndarray, actions: np.ndarray, one: int, other: int) -> bool:
    word = 0
    if actions[one] != actions[other]:
        return False
    while word < words.shape[1] and words[one, word] == words[other, word]:
        word += 1
    return word == words.shape[1]
