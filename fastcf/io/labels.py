"""Attaching labels (display names, such as film titles) to ids, from a separate table or a column of the data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fastcf.data import arrays
from fastcf.data.arrays import TEXT, Column, to_arrow, to_numpy
from fastcf.data.ids import Ids
from fastcf.data.summary import Summary, counted
from fastcf.errors import InputError
from fastcf.io.cleaning.ids import IdColumn, match_known_spelling
from fastcf.io.cleaning.rows import Contents
from fastcf.io.column_roles import find_by_name, is_about_users, normalize_name, role_of
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.formats import parse
from fastcf.io.parsing.tables import Table
from fastcf.io.sources import blamed_on, find_parts, name_of

LABEL_NAMES = ("title", "name", "label", "description")  # likely names of a label column, best first


def from_column(
    contents: Contents, summary: Summary, positions: Mapping[str, np.ndarray], pieces: Sequence[Column]
) -> tuple[Contents, Summary]:
    """Attach labels, such as titles, from a column of the ratings. Return `contents` and `summary`, both updated.

    `contents` holds the distinct users and items. The labels go to the items, unless the column's name refers to users.
    `pieces` holds the column from each file. `positions` holds the index of each row's "user" and "item".
    """
    side = "user" if is_about_users(summary.columns["label"]) else "item"
    return _attach_labels(contents, summary, side, positions[side], pieces)


def from_source(contents: Contents, summary: Summary, options: ReadOptions) -> tuple[Contents, Summary]:
    """Attach labels from `options.labels` (a file, DataFrame or mapping). Return `contents` and `summary`, updated.

    `contents` holds the distinct users and items. The labels go to the items, unless the name of the file or of its id
    column refers to users.
    """
    source = options.labels
    if hasattr(source, "iloc") and source.ndim == 1:  # a Series, from id to name
        source = source.to_dict()
    if isinstance(source, Mapping):
        keys, names = (arrays.from_python(list(part)) for part in (source.keys(), source.values()))
        return _attach_labels(contents, summary, "item", contents.items.find(keys), [names])
    file, positions, pieces = Path(name_of(source)).name, [], []
    with blamed_on(name_of(source)):
        for table in _parse_tables(source, options.labels_encoding, ("id", *LABEL_NAMES, *summary.columns.values())):
            side, key = _key_column(table, summary.columns, file)
            label = _label_column(table, key)
            keys, names = table.load([key, label])
            positions.append(_find_keys(contents.users if side == "user" else contents.items, keys))
            pieces.append(names)
        summary = replace(summary, columns=summary.columns | {"label": f"{table.names[label]} of {file}"})
        return _attach_labels(contents, summary, side, np.concatenate(positions), pieces)


def _parse_tables(source: object, encoding: str | None, known: Sequence[str]) -> list[Table]:
    """Parse each part of a labels file. `known` lists column names that help to recognise the header."""
    try:
        return [parse(part, ReadOptions(encoding=encoding)).table(known) for part in find_parts(source)[0]]
    except InputError as error:
        raise type(error)(str(error).replace("`encoding`", "`labels_encoding`")) from None


def _find_keys(ids: Ids, keys: Column) -> np.ndarray:
    """Return the index of each key in `ids`, or -1. The keys are first cleaned in the same way as the ratings' ids."""
    column = IdColumn(keys, ids.noun)
    has_id = ~column.blank()
    distinct, codes = column.kept(has_id, column.clues(has_id).rule().are_integers and not ids.is_text)
    distinct = match_known_spelling(distinct, ids)
    positions = np.full(len(has_id), -1)
    positions[has_id] = ids.find(distinct)[codes]
    return positions


def _key_column(table: Table, columns: Mapping[str, str], file: str) -> tuple[str, int]:
    """Find the id column of a labels table. Return (what it identifies, "user" or "item"; its position)."""
    names = table.names if table.has_header else []
    for side in ("item", "user"):
        if hits := find_by_name(names, columns.get(side, side)):
            return side, hits[0]
    side = "user" if is_about_users(file) else "item"
    if hits := find_by_name(names, "id"):
        return side, hits[0]
    for role in ("item", "user"):
        for at, name in enumerate(names):
            if role_of(name) == role and not normalize_name(name).endswith(LABEL_NAMES):
                return role, at
    return side, 0


def _label_column(table: Table, key: int) -> int:
    """Return the position of the column that holds the labels. `key` is the position of the id column."""
    others = [at for at in range(len(table.names)) if at != key]
    if not others:
        raise InputError("labels need two columns: the id and its name")
    if (hit := find_label_column([table.names[at] for at in others])) is not None:
        return others[hit]
    return next(
        (at for at in others if table.names[at] and not normalize_name(table.names[at]).endswith("id")), others[0]
    )


def find_label_column(names: Sequence[str]) -> int | None:
    """Return the position of the name that most suggests labels, such as "title" or "product_name", or None."""
    for pattern in (*LABEL_NAMES, *(f".*{word}" for word in LABEL_NAMES)):
        for at, name in enumerate(names):
            if re.fullmatch(pattern, normalize_name(name)):
                return at
    return None


def _attach_labels(
    contents: Contents, summary: Summary, side: str, positions: np.ndarray, pieces: Sequence[Column]
) -> tuple[Contents, Summary]:
    """Attach labels to the users or items (`side`), and note in the summary how many have none.

    `pieces`, joined end to end, hold the labels. `positions` holds the index of the id that each label is for, or -1.
    """
    ids = contents.users if side == "user" else contents.items
    try:
        names = pa.concat_arrays([arrays.joined(piece).cast(TEXT) for piece in pieces])
    except pa.ArrowException:
        raise InputError(f"labels must be text, not {pieces[0].type}") from None
    labels = commonest_names(len(ids), positions, names)
    if labels.null_count == len(ids):
        if not arrays.trimmed(names).drop_null():
            raise InputError("every label is blank")
        raise InputError(f"no label's id is among the ratings' {side} ids, which look like {ids.values[0]}")
    if labels.null_count:
        summary = replace(summary, notes=(*summary.notes, f"No label for {counted(labels.null_count, side)}."))
    ids = ids.with_labels(labels)
    return contents._replace(users=ids) if side == "user" else contents._replace(items=ids), summary


def commonest_names(size: int, positions: np.ndarray, names: pa.Array) -> pa.Array:
    """Return the most common name of each of `size` ids, or null. `names[i]` belongs to the id `positions[i]`.

    A tie goes to the first name in sorted order, so that the order of the rows does not matter.
    """
    codes, distinct = arrays.encoded(names)
    distinct = arrays.trimmed(distinct)
    choices = distinct.drop_null().unique().sort()
    picks = to_numpy(to_arrow(Ids(choices).find(distinct)).take(codes), -1)
    usable = (positions >= 0) & (picks >= 0)
    pairs, counts = np.unique(positions[usable] * len(choices) + picks[usable], return_counts=True)
    positions, picks = np.divmod(pairs[np.argsort(-counts, kind="stable")], max(len(choices), 1))
    labelled, first = np.unique(positions, return_index=True)
    best = np.full(size, -1)
    best[labelled] = picks[first]
    return choices.take(to_arrow(best, best >= 0))
