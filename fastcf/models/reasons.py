"""A score taken apart into its reasons."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastcf.data.ids import Ids

if TYPE_CHECKING:
    import pandas as pd


class Causes(NamedTuple):
    """Users or items of one `kind`, and what each adds to a score."""

    kind: str  # "item", "user" or "source item"
    ids: Ids
    positions: np.ndarray
    parts: np.ndarray


class Reasons(NamedTuple):
    """What the causes leave of the score, such as means and biases, is its `rest`."""

    score: float
    causes: Sequence[Causes] = ()
    rest: str = "baseline"
    is_fill: bool = False  # the item can be listed only for the reason `rest`, which adds nothing to its score
    others: Mapping[str, float] = {}  # parts of the score that rest on no id, such as "trending"

    def ranked(self, most: int | None = None) -> list[tuple[Causes, int, float]]:
        """The (causes, position, part) of each reason that adds anything, largest first."""
        found = [
            (causes, int(causes.positions[at]), float(causes.parts[at]))
            for causes in self.causes
            for at in np.argsort(-causes.parts, kind="stable")[:most]
            if causes.parts[at]
        ]
        return sorted(found, key=lambda reason: -reason[2])[:most]

    def to_frame(self) -> pd.DataFrame:
        """The columns kind, id, label and contribution. The rest, if any, is a last row with no id."""
        import pandas as pd

        rows = [
            (causes.kind, causes.ids.values[at].as_py(), causes.ids.take_labels([at])[0], part)
            for causes, at, part in self.ranked()
        ]
        rows += [(name, None, None, part) for name, part in self.others.items() if part]
        rows.sort(key=lambda row: -row[-1])
        rest = self.score - sum(row[-1] for row in rows)
        if self.is_fill or abs(rest) > 1e-6 * abs(self.score):
            rows.append((self.rest, None, None, rest))
        return pd.DataFrame(rows, columns=["kind", "id", "label", "contribution"], dtype=object).astype(
            {"contribution": float}
        )
