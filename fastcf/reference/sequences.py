"""NextItem by its definition. A history is a list of item positions, oldest first."""

from collections.abc import Sequence

import numpy as np

Histories = Sequence[Sequence[int]]


def follow_counts(histories: Histories, size: int, window: int, distance_power: float) -> np.ndarray:
    """Cell (b, a) sums d to the minus `distance_power` over the times that a comes d events after b."""
    counts = np.zeros((size, size))
    for history in histories:
        for distance in range(1, window + 1):
            for earlier, later in zip(history, history[distance:], strict=False):
                counts[earlier, later] += distance**-distance_power
    return counts


def next_item_scores(
    histories: Histories,
    asked: Histories,
    size: int,
    *,
    window: int,
    distance_power: float,
    strength: float,
    popularity: float,
    history: int,
    recent: int,
    decay: float,
    older_share: float,
) -> np.ndarray:
    """A row of scores for each of `asked`, learned from `histories`. An item that follows none of its events has 0."""
    weights = np.log1p(strength * follow_counts(histories, size, window, distance_power))
    events = np.array([sum(list(each).count(item) for each in histories) for item in range(size)])
    offsets = popularity * np.log((1 + events) / (1 + events.max() if popularity < 0 else 1))
    scores = np.zeros((len(asked), size))
    for row, items in zip(scores, asked, strict=True):
        latest = list(items)[::-1][:history]
        newer, older = latest[:recent], latest[recent:]
        if newer:
            row += np.average(weights[newer], axis=0, weights=decay ** np.arange(len(newer)))
        if older:
            row[:] = (1 - older_share) * row + older_share * weights[older].mean(axis=0)
    return np.where(scores > 0, scores + offsets, 0)
