"""Giving ids their names, from a file of their own or from a column of the data."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fastcf.data import arrays
from fastcf.data.arrays import Column, to_arrow, to_numpy
from fastcf.data.checks import without_point_zero
from fastcf.data.columns import is_about_users, named, plain, role_of
from fastcf.data.ids import Ids
from fastcf.data.ratings import Ratings
from fastcf.data.sources import Source, blamed_on, name_of, open_source
from fastcf.data.summary import counted
from fastcf.errors import InputError

_LABEL_NAMES = ("title", "name", "label", "description")


def from_column(ratings: Ratings, table: pa.Table, name: str) -> Ratings:
    """Label the items, or the users if `name` speaks of them, from a checked table's label column."""
    side = "user" if is_about_users(name) else "item"
    return _labelled(ratings, side, table[side], table["label"])


def from_source(ratings: Ratings, labels: Any, encoding: str | None) -> Ratings:
    """Label the items, or the users if it is evidently about them, from a file, DataFrame or mapping."""
    if hasattr(labels, "iloc") and labels.ndim == 1:  # a Series, from id to name
        labels = labels.to_dict()
    if isinstance(labels, Mapping):
        keys, names = (arrays.from_python(list(part)) for part in (labels.keys(), labels.values()))
        return _labelled(ratings, "item", keys, names)
    columns, file = ratings.summary.columns, Path(name_of(labels)).name
    with blamed_on(name_of(labels)):
        known = ("id", *_LABEL_NAMES, *columns.values())
        source = open_source(labels, None, encoding, known, "--labels-encoding")
        side, key = _key_column(source, columns, file)
        label = _label_column(source, key)
        keys, names = source.load([key, label])
        if arrays.is_text(keys):
            keys = without_point_zero(arrays.trimmed(keys))
        used = f"{source.names[label]} of {file}"
        ratings.summary = replace(ratings.summary, columns=columns | {"label": used})
        return _labelled(ratings, side, keys, names)


def _key_column(source: Source, columns: Mapping[str, str], file: str) -> tuple[str, int]:
    """The (side that a labels table is about, column of its ids)."""
    names = source.names if source.has_header else []
    for side in ("item", "user"):
        if hits := named(names, columns.get(side, side)):
            return side, hits[0]
    side = "user" if is_about_users(file) else "item"
    if hits := named(names, "id"):
        return side, hits[0]
    for role in ("item", "user"):
        for at, name in enumerate(names):
            if role_of(name) == role and not plain(name).endswith(_LABEL_NAMES):
                return role, at
    return side, 0


def _label_column(source: Source, key: int) -> int:
    others = [at for at in range(len(source.names)) if at != key]
    if not others:
        raise InputError("labels need two columns: the id and its name")
    for pattern in (*_LABEL_NAMES, *(f".*{word}" for word in _LABEL_NAMES)):
        for at in others:
            if re.fullmatch(pattern, plain(source.names[at])):
                return at
    return next((at for at in others if source.names[at] and not plain(source.names[at]).endswith("id")), others[0])


def _labelled(ratings: Ratings, side: str, keys: Column, names: Column) -> Ratings:
    ids = ratings.users if side == "user" else ratings.items
    labels = _commonest(ids, keys, names)
    if labels.null_count == len(ids):
        if not arrays.trimmed(arrays.encoded(names)[1]).drop_null():
            raise InputError("every label is blank")
        raise InputError(f"no label's id is among the ratings' {side} ids, which look like {ids.values[0]}")
    notes = (f"No label for {counted(labels.null_count, side)}.",) if labels.null_count else ()
    setattr(ratings, f"{side}s", ids.with_labels(labels))
    ratings.summary = replace(ratings.summary, notes=ratings.summary.notes + notes)
    return ratings


def _commonest(ids: Ids, keys: Column, names: Column) -> pa.Array:
    """Each id's most common name. A tie goes to the first in sorted order, not in the file's."""
    codes, distinct = arrays.encoded(names)
    try:
        distinct = arrays.trimmed(distinct)
    except pa.ArrowException:
        raise InputError(f"labels must be text, not {distinct.type}") from None
    choices = distinct.drop_null().unique().sort()
    picks = to_numpy(to_arrow(Ids(choices).find(distinct)).take(codes), -1)
    positions = ids.find(keys)
    usable = (positions >= 0) & (picks >= 0)
    pairs, counts = np.unique(positions[usable] * len(choices) + picks[usable], return_counts=True)
    positions, picks = np.divmod(pairs[np.argsort(-counts, kind="stable")], max(len(choices), 1))
    labelled, first = np.unique(positions, return_index=True)
    best = np.full(len(ids), -1)
    best[labelled] = picks[first]
    return choices.take(to_arrow(best, best >= 0))
