"""The default layout, "table": one row for each rating."""

import os
import re
from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from fastcf.data import arrays
from fastcf.data.arrays import to_numpy
from fastcf.data.schema import NO_COLUMN, Schema
from fastcf.errors import InputError, LayoutError
from fastcf.io.column_roles import find_by_name, find_by_role, join_names
from fastcf.io.layouts import detection
from fastcf.io.layouts.columns import USUAL_ORDER, RawRows, expected_columns, find_columns
from fastcf.io.layouts.detection import ADVICE, Sample
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.tables import Parsed, Table, is_list

_ID_TYPE = pa.dictionary(pa.int32(), pa.string())  # text, so that 007 is not 7
_LIKELY_TYPES = {"user": _ID_TYPE, "item": _ID_TYPE, "event": _ID_TYPE, "rating": pa.float64(), "time": pa.int64()}
_DATE = r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.](19|20)\d\d|\d\d?/\d\d?/\d\d)([ T].*)?"
_BARE_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])"
# For each role, values that show that its column really holds times. A number of nine digits or more may be an item id,
# but not a rating.
_TIME_PATTERNS = {"item": f"{_DATE}|{_BARE_DATE}", "rating": rf"{_DATE}|{_BARE_DATE}|\d{{9,}}(\.\d*)?"}


def from_table(parsed: Parsed, options: ReadOptions) -> RawRows:
    """Find the column of each role (user, item, rating and so on) in a table, and load only those columns."""
    expected = options.schema.columns.values() if options.schema and not options.schema.width else ()
    table = parsed.table(known=[name for name in (*options.chosen.values(), *expected) if isinstance(name, str)])
    chosen = expected_columns(table, parsed.sep, options)
    label = chosen.pop("label", None)
    if options.event_weights:
        chosen["rating"] = NO_COLUMN
    positions = _positions(table, chosen) | _label_column(table, label if options.labels is None else options.labels)
    weights = options.event_weights if "event" in positions else None
    if options.event_weights and not weights and (options.schema is None or options.is_strict):
        raise InputError(
            f"found no column of kinds for `event_weights` among {join_names(table.names)}; name it with `event_col`"
        )
    likely = {at: _LIKELY_TYPES[role] for role, at in positions.items() if role in _LIKELY_TYPES}
    if options.schema and options.schema.decimal_comma.get("rating") and "rating" in positions:
        del likely[positions["rating"]]  # it stays text, so that a decimal point is noticed
    try:
        columns = dict(zip(positions, table.load(list(positions.values()), likely), strict=True))
    except InputError as error:
        raise _with_advice(error, table) from None
    if is_list(columns["item"]):
        raise LayoutError(f"{table.names[positions['item']]} holds lists; {ADVICE['lists']}")
    names = {role: table.names[at] for role, at in positions.items()}
    schema = Schema(
        columns={role: NO_COLUMN for role, column in chosen.items() if column == NO_COLUMN}
        | (names if table.has_header else {role: str(at + 1) for role, at in positions.items()}),
        width=None if table.has_header else len(table.names),
        event_weights=weights,
    )
    other_users = None if "user" in chosen else _full_user_column(table, positions["user"])
    notes = () if options.schema else _unused_columns(table, positions, chosen)
    return RawRows(
        columns,
        names,
        table.where,
        table.skipped,
        table.has_header,
        schema=schema,
        full_user_column=other_users,
        notes=notes,
    )


def _unused_columns(table: Table, positions: Mapping[str, int], chosen: Mapping[str, str | int]) -> tuple[str, ...]:
    """Return a note on the other columns, if the ids had to be named. Times and quantities may then be missed too."""
    unused = [name for at, name in enumerate(table.names) if at not in positions.values()]
    missing = [f"`{role}_col`" for role in ("time", "quantity") if role not in positions and role not in chosen]
    if not (unused and missing and {"user", "item"} <= chosen.keys()):
        return ()
    return (f"Did not use {join_names(unused)}; if they hold dates or returns, give {' or '.join(missing)}.",)


def _positions(table: Table, chosen: Mapping[str, str | int]) -> dict[str, int]:
    """Find the positions of the user, item, rating, time and quantity columns, keyed by those words.

    Raise an error if the first rows suggest another layout, such as a matrix, or another order of columns.
    """
    try:
        positions = find_columns(table.names, chosen, table.has_header, partial(_is_sparse, table))
    except InputError as error:
        raise _with_advice(error, table) from None
    if table.has_header or chosen:
        _refuse_histories(table, positions)
    if not table.has_header:
        _refuse_times_out_of_place(table.sample, positions, chosen)
        if not chosen:
            _refuse_other_layouts(table.sample)
            _refuse_histories(table, positions)
    return positions


def _is_sparse(table: Table, at: int) -> bool:
    """Return whether most of a column is blank. The whole column is loaded only if its first rows are mostly blank."""
    first = table.first_cells(at)
    if 2 * sum(map(bool, first)) >= len(first):
        return False
    codes, distinct = arrays.encoded(table.load([at])[0])
    is_filled = to_numpy((arrays.trimmed(distinct) if arrays.is_text(distinct) else distinct).is_valid().take(codes))
    return 2 * int(np.count_nonzero(is_filled)) < len(is_filled)


def _full_user_column(table: Table, user: int) -> str | None:
    """Return the name of another possible user column that has no blanks in its first rows, or None."""
    others = [at for at in range(len(table.names)) if at != user and table.has_header]
    for hit in find_by_role([table.names[at] for at in others], "user"):
        if all(table.first_cells(others[hit])):
            return table.names[others[hit]]
    return None


def _refuse_histories(table: Table, positions: Mapping[str, int]) -> None:
    """Raise an error if most of the first values in the item column hold several items, such as "N1 N2 N3"."""
    name = table.names[positions["item"]]
    if detection.are_lists_of_codes(table.first_cells(positions["item"])):
        raise LayoutError(
            f"{name} holds several items in each row; to read those as each user's history, give "
            f'`layout="lists"` `user_col={positions["user"] + 1}` `item_col={positions["item"] + 1}`'
        )


def _with_advice(error: InputError, table: Table) -> InputError:
    """Return the error, extended with advice on another layout if the first rows suggest one."""
    if detection.is_table_header(table.names):
        return error
    try:
        sample = table.sample
    except InputError, pa.ArrowException:  # a column that holds neither numbers nor text
        return error
    if detection.is_bare_matrix(sample) or detection.is_yes_or_no_matrix(sample):
        return LayoutError(f"{error}; or, {ADVICE['matrix']}")
    is_wide = len(table.names) > 2 and len({len(row) for row in sample}) == 1
    if is_wide and detection.first_cells_differ(sample):
        return LayoutError(f"{error}; or, {ADVICE['matrix']}; {detection.lines_advice(sample)}")
    holds_lists = any(cell.startswith("[") for row in sample for cell in row)
    if holds_lists or detection.is_ragged(sample):
        return LayoutError(f"{error}; or, {detection.lines_advice(sample)}")
    return error


def _refuse_other_layouts(sample: Sample) -> None:
    """Raise an error if rows with no header do not look like user, item, rating and time."""
    if not sample:
        return
    flags = "name its columns with `user_col`, `item_col`, `rating_col` and `time_col`"
    width = max(len(detection.filled(row)) for row in sample)
    if detection.is_matrix_header(sample[0], sample[1:]):
        raise LayoutError(f"its first row looks like a list of items; {ADVICE['matrix']}; or {flags}")
    if detection.is_bare_matrix(sample) or detection.is_yes_or_no_matrix(sample):
        raise LayoutError(f"all its columns look alike, and none like ids; {ADVICE['matrix']}; or {flags}")
    if len(detection.filled(sample[0])) > len(USUAL_ORDER) and not detection.is_ragged(sample):
        problem = f"it has {width} columns and no header"
    elif width > len(USUAL_ORDER) and detection.is_ragged(sample):
        problem = "its lines differ in length"
    elif detection.has_items_for_ratings(sample):
        problem = "no user has two rows, and the third column does not look like ratings"
    elif _has_words_for_ratings(sample):
        problem = "its third column holds words, and not ratings"
    elif _has_lists_for_items(sample):
        problem = "its second column holds lists"
    else:
        return
    raise LayoutError(f"{problem}; {detection.lines_advice(sample)}; if it is a table, {flags}")


def _has_words_for_ratings(sample: Sample) -> bool:
    thirds = [row[2] for row in sample if len(row) > 2 and row[2]]
    return bool(thirds) and not any(map(detection.is_number, thirds)) and len(set(thirds)) > 1


def _has_lists_for_items(sample: Sample) -> bool:
    items = [row[1] for row in sample if len(row) > 1]
    lists = [item for item in items if re.match(detection.NUMBER_LIST, item)]
    is_grouping = all(re.fullmatch(r"\d{1,3}([ ,]\d{3})+", item) for item in lists)  # 1,234 is one id
    return 2 * len(lists) > len(items) and not is_grouping and detection.first_cells_differ(sample)


def _refuse_times_out_of_place(sample: Sample, positions: Mapping[str, int], chosen: Mapping[str, object]) -> None:
    """Raise an error if a column that was assumed to hold items or ratings looks like dates or timestamps."""
    for role, pattern in _TIME_PATTERNS.items():
        if role in chosen or role not in positions:
            continue
        at = positions[role]
        values = [row[at] for row in sample if len(row) > at and row[at]]
        if values and all(re.fullmatch(pattern, value) for value in values):
            advice = f'`rating_col="none"` `time_col={at + 1}`' if role == "rating" else f"`time_col={at + 1}`"
            raise InputError(
                f"column {at + 1} looks like times and not like {role}s; say which it is, with {advice} or with "
                f"`{role}_col={at + 1}`, and name any other column that is out of order with `user_col` or `item_col`"
            )


def _label_column(table: Table, labels: object) -> dict[str, int]:
    """Return {"label": position} if `labels` names a column, or {} if it is a file or not a string."""
    if not isinstance(labels, str) or os.path.isfile(os.path.expanduser(labels)):
        return {}
    if hits := find_by_name(table.names, labels):
        return {"label": hits[0]}
    if not os.path.exists(labels):
        raise InputError(f"`labels` {labels!r} is neither a file nor one of the columns {join_names(table.names)}")
    return {}
