"""The usual layout: a row for each rating."""

import os
import re
from collections.abc import Mapping

import pyarrow as pa

from fastcf.errors import InputError, LayoutError
from fastcf.io.layouts import signs
from fastcf.io.layouts.columns import USUAL_ORDER, find_columns
from fastcf.io.layouts.raw import RawRows
from fastcf.io.layouts.signs import ADVICE, Sample
from fastcf.io.options import ReadOptions
from fastcf.io.parsing.tables import Parsed, Table, is_list
from fastcf.io.roles import called, listed

_ID_TYPE = pa.dictionary(pa.int32(), pa.string())  # text, so that 007 is not 7
_LIKELY_TYPES = {"user": _ID_TYPE, "item": _ID_TYPE, "rating": pa.float64(), "time": pa.int64()}
_DATE = r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.](19|20)\d\d|\d\d?/\d\d?/\d\d)([ T].*)?"
_BARE_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])"
# By role, what shows that a column holds times. An item's id may be as long as a count of seconds, and a rating not.
_TIME_PATTERNS = {"item": f"{_DATE}|{_BARE_DATE}", "rating": rf"{_DATE}|{_BARE_DATE}|\d{{9,}}(\.\d*)?"}
_MANY_COLUMNS = 5


def from_table(parsed: Parsed, options: ReadOptions) -> RawRows:
    table = parsed.table(known=[column for column in options.chosen.values() if isinstance(column, str)])
    positions = _positions(table, options) | _label_column(table, options.labels)
    likely = {at: _LIKELY_TYPES[role] for role, at in positions.items() if role in _LIKELY_TYPES}
    try:
        columns = dict(zip(positions, table.load(list(positions.values()), likely), strict=True))
    except InputError as error:
        raise _with_advice(error, table) from None
    if is_list(columns["item"]):
        raise LayoutError(f"{table.names[positions['item']]} holds lists; {ADVICE['lists']}")
    names = {role: table.names[at] for role, at in positions.items()}
    return RawRows(columns, names, table.where, table.skipped, table.has_header)


def _positions(table: Table, options: ReadOptions) -> dict[str, int]:
    try:
        positions = find_columns(table.names, options.chosen, table.has_header)
    except InputError as error:
        raise _with_advice(error, table) from None
    if not table.has_header:
        _refuse_times_out_of_place(table.sample, positions, options)
        if not options.chosen:
            _refuse_other_layouts(table.sample)
    return positions


def _with_advice(error: InputError, table: Table) -> InputError:
    """An error, with the layout that would read the file if its rows suggest one."""
    if signs.is_table_header(table.names):
        return error
    try:
        sample = table.sample
    except (InputError, pa.ArrowException):  # a column that holds neither numbers nor text
        return error
    is_wide = len(table.names) > 2 and len({len(row) for row in sample}) == 1
    if is_wide and signs.starts_differ(sample):
        return LayoutError(f"{error}; or, {ADVICE['matrix']}; {signs.lines_advice(sample)}")
    holds_lists = any(cell.startswith("[") for row in sample for cell in row)
    if holds_lists or signs.is_ragged(sample):
        return LayoutError(f"{error}; or, {signs.lines_advice(sample)}")
    return error


def _refuse_other_layouts(sample: Sample) -> None:
    """Without a header, the usual order is trusted only if nothing speaks against it."""
    if not sample:
        return
    flags = "name its columns with `user_col`, `item_col`, `rating_col` and `time_col`"
    width = max(len(signs.filled(row)) for row in sample)
    if signs.is_matrix_header(sample[0], sample[1:]):
        raise LayoutError(f"its first row looks like a list of items; {ADVICE['matrix']}; or {flags}")
    if len(signs.filled(sample[0])) >= _MANY_COLUMNS and not signs.is_ragged(sample):
        problem = f"it has {width} columns and no header"
    elif width > len(USUAL_ORDER) and signs.is_ragged(sample):
        problem = "its lines differ in length"
    elif signs.has_items_for_ratings(sample):
        problem = "no user has two rows, and the third column does not look like ratings"
    elif _has_words_for_ratings(sample):
        problem = "its third column holds words, and not ratings"
    elif _has_lists_for_items(sample):
        problem = "its second column holds lists"
    else:
        return
    raise LayoutError(f"{problem}; {signs.lines_advice(sample)}; if it is a table, {flags}")


def _has_words_for_ratings(sample: Sample) -> bool:
    thirds = [row[2] for row in sample if len(row) > 2 and row[2]]
    return bool(thirds) and not any(map(signs.is_number, thirds)) and len(set(thirds)) > 1


def _has_lists_for_items(sample: Sample) -> bool:
    items = [row[1] for row in sample if len(row) > 1]
    lists = [item for item in items if re.match(signs.NUMBER_LIST, item)]
    is_grouping = all(re.fullmatch(r"\d{1,3}([ ,]\d{3})+", item) for item in lists)  # 1,234 is one id
    return 2 * len(lists) > len(items) and not is_grouping and signs.starts_differ(sample)


def _refuse_times_out_of_place(sample: Sample, positions: Mapping[str, int], options: ReadOptions) -> None:
    for role, pattern in _TIME_PATTERNS.items():
        if role in options.chosen or role not in positions:
            continue
        at = positions[role]
        values = [row[at] for row in sample if len(row) > at and row[at]]
        if values and all(re.fullmatch(pattern, value) for value in values):
            mend = f'`rating_col="none"` `time_col={at + 1}`' if role == "rating" else f"`time_col={at + 1}`"
            raise InputError(
                f"column {at + 1} looks like times and not like {role}s; say which it is, with {mend} or with "
                f"`{role}_col={at + 1}`, and name any other column that is out of order with `user_col` or `item_col`"
            )


def _label_column(table: Table, labels: object) -> dict[str, int]:
    """The column that `labels` names, unless it names a file."""
    if not isinstance(labels, str) or os.path.isfile(os.path.expanduser(labels)):
        return {}
    if hits := called(table.names, labels):
        return {"label": hits[0]}
    if not os.path.exists(labels):
        raise InputError(f"`labels` {labels!r} is neither a file nor one of the columns {listed(table.names)}")
    return {}
