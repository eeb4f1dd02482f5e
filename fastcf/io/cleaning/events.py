"""A log's kinds of event, such as view, cart and purchase: which rows count as likes, and for how much."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastcf.data import arrays
from fastcf.data.arrays import Column, to_numpy
from fastcf.data.item_table import category_key
from fastcf.io.column_roles import normalize_name

_LIST = "(cart|basket|bag|wishlist|list|favou?rites?)"
# Kinds that take an item back, as `normalize_name` spells them. Such a row says that the user does not want the item.
_UNDOING = re.compile(
    f"(item|product)?(remove|delete|removal)d?(item|product)?((from)?{_LIST})?|{_LIST}(item)?(remove|removal|delete)d?"
    "|un(like|favou?rite|follow|save)d?|disliked?|thumbs?down|(order)?(refund|return|cancell?)(ed|ation)?"
)
OTHER_KIND = "row of the kind"  # how the summary starts its name for a row that is left out
_BLANK_KIND = "blank"
_SHOWN_KINDS = 8


class Kinds(NamedTuple):
    """What the column of kinds says about each row."""

    weights: np.ndarray  # each row's weight, or 0 for a row to leave out
    counts: Counter[str]  # the rows of each kind that are kept
    skipped: Counter[str]  # the other rows, by the reason that the summary gives


def weigh_kinds(column: Column, keep: np.ndarray, weights: Mapping[str, float] | None) -> Kinds:
    """Give each row the weight of its kind, and count the rows in `keep`.

    With no `weights`, every kind has the weight 1, except those that undo a like, such as a removal from the cart.
    """
    codes, distinct = arrays.encoded(column)
    kinds = [
        _BLANK_KIND if each is None else category_key(each) or _BLANK_KIND for each in [*distinct.to_pylist(), None]
    ]
    if weights is None:
        by_kind = np.array([not _UNDOING.fullmatch(normalize_name(kind)) for kind in kinds], float)
    else:
        by_kind = np.array([weights.get(kind, 0) for kind in kinds], float)
    kind_of = to_numpy(codes, null=len(distinct))
    found = Kinds(by_kind[kind_of], Counter(), Counter())
    for kind, weight, rows in zip(
        kinds, by_kind, np.bincount(kind_of[keep], minlength=len(kinds)).tolist(), strict=True
    ):
        if rows and weight:
            found.counts[kind] += rows
        elif rows:
            found.skipped[f"{OTHER_KIND} {kind[:40]!r}"] += rows
    return found


def describe_kinds(counts: Counter[str], weights: Mapping[str, float] | None) -> str:
    """Return sentences for the summary that count the kinds of event, and say how they are weighted."""
    shown = ", ".join(
        f"{kind[:40]} {rows:,}" + (f" (weight {weights[kind]:g})" if weights else "")
        for kind, rows in counts.most_common(_SHOWN_KINDS)
    )
    text = f"Kinds of event: {shown}{', and more' if len(counts) > _SHOWN_KINDS else ''}."
    if weights is None:
        return f"{text} Each counts as a like; `event_weights` chooses and weights them."
    absent = [kind for kind, weight in weights.items() if weight and kind not in counts]
    return f"{text} No row has the kind {', '.join(absent)}." if absent else text
