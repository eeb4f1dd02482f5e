"""Heuristics that recognise a layout from a file's first rows.

They only produce errors, and never choose the layout.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median

from fastcf.io.column_roles import role_of
from fastcf.io.parsing.dialect import is_number

type Sample = Sequence[Sequence[str]]

ADVICE = {
    "table": 'if each line is one rating, give `layout="table"`',
    "matrix": 'if rows are users and columns are items, give `layout="matrix"`',
    "lists": 'if each line is a user and then their items, give `layout="lists"`',
    "baskets": 'if each line is a basket of items, give `layout="baskets"`',
}
NUMBER_LIST = r"^[\[(]?\d+([ ,;|]+\d+)+[\])]?$"  # such as "10 20 30" or "[10, 20]", in one field
_YES_OR_NO = ("0", "1", "0.0", "1.0", "true", "false")
_FRACTION = re.compile(r"[-+]?\d*\.(?!\d{3}$)\d*[1-9]\d*([eE][-+]?\d+)?|[-+]?0\.\d+")  # 1.234 may be a grouped id
_SMALL_NUMBER = re.compile(r"-?(\d|10)([.,]\d+)?")  # a value on a rating scale, such as 4 or 7.5
MOST_HEADER_NAMES = 50  # how many names of a header are examined; a matrix may have thousands
_WIDEST_PLAIN_TABLE = 4  # user, item, rating and time
_LARGEST_SCALE = 10  # the top of the widest usual rating scale
_RAGGED_SHARE = 0.2  # rows count as ragged if more than this share differ from the most common length
_MIN_SAMPLE_ROWS = 10  # a pattern in fewer rows could be chance


def filled(row: Sequence[str]) -> Sequence[str]:
    """Return a row without the empty cells at its end."""
    return row[: max((at + 1 for at, cell in enumerate(row) if cell), default=0)]


def is_table_header(row: Sequence[str]) -> bool:
    """Return whether a row names a user column and an item, rating or time column, and holds no number."""
    roles = set(map(role_of, row[:MOST_HEADER_NAMES]))
    return "user" in roles and bool(roles & {"item", "rating", "time"}) and not any(map(is_number, row))


def is_matrix_header(row: Sequence[str], below: Sample) -> bool:
    """Return whether a row looks like the header of a matrix: a corner cell, and then numeric item ids."""
    if len(row) < 3 or not all(map(is_number, row[1:])) or is_number(row[0]):
        return False
    over_numbers = bool(below) and all(is_number(other[0]) for other in below)
    return (not row[0] or role_of(row[0]) in ("user", "item") or over_numbers) and first_cells_differ(below)


def first_cells_differ(sample: Sample) -> bool:
    """Return whether all rows have different first cells, as they do when there is one row for each user."""
    return len({row[0] for row in sample}) == len(sample)


def is_ragged(sample: Sample) -> bool:
    """Return whether the rows differ in length too often for that to be a mistake in a table."""
    widths = Counter(len(filled(row)) for row in sample)
    return max(widths.values(), default=0) < (1 - _RAGGED_SHARE) * len(sample)


def starts_with_rising_ids(sample: Sample) -> bool:
    """Return whether the rows start with rising integers, which suggests user ids rather than items of baskets."""
    if len(sample) < _MIN_SAMPLE_ROWS or not all(row[0].isdecimal() for row in sample):
        return False
    starts = [int(row[0]) for row in sample]
    return starts == sorted(set(starts))


def has_items_for_ratings(sample: Sample) -> bool:
    """Return whether each user has one row, and the third field looks more like an item id than a rating."""
    rows = [[int(cell) for cell in filled(row)[1:]] for row in sample if all(map(str.isdecimal, filled(row)[1:]))]
    seconds, later = [row[0] for row in rows if row], [cell for row in rows for cell in row[1:]]
    thirds = [row[1] for row in rows if len(row) > 1]
    if len(rows) < max(len(sample), 2) or not thirds or not first_cells_differ(sample):
        return False
    is_no_scale = max(thirds) > _LARGEST_SCALE and 4 * median(thirds) >= median(seconds)
    return is_no_scale and (is_ragged(sample) or not set(seconds).isdisjoint(later))


def has_ratings(sample: Sample) -> bool:
    """Return whether the rows form a table of three or four columns, with ratings in the third but not the second."""
    if len(sample) < _MIN_SAMPLE_ROWS or {len(row) for row in sample} not in ({3}, {4}):
        return False
    second_is_small, third_is_small = (all(_SMALL_NUMBER.fullmatch(row[at]) for row in sample) for at in (1, 2))
    return third_is_small and not second_is_small


def are_yes_or_no(cells: Iterable[str]) -> bool:
    return all(cell.lower() in _YES_OR_NO for cell in cells)


def is_bare_matrix(sample: Sample) -> bool:
    """Return whether the rows look like a matrix with no ids: they have equal length, and every cell is a value."""
    cells = [cell for row in sample for cell in row if cell]
    if len(sample) < 2 or len({len(row) for row in sample}) > 1 or not cells:
        return False
    if are_yes_or_no(cells):
        return len(sample[0]) > 2 or not any(map(is_number, cells))
    if not all(map(is_number, cells)):
        return False
    starts_with_fractions = all(any(_FRACTION.fullmatch(row[at]) for row in sample) for at in (0, 1))
    is_on_one_scale = all(_SMALL_NUMBER.fullmatch(cell) for cell in cells)
    repeats_in_a_row = any(len(set(row)) < len(row) for row in sample)  # a basket would not repeat an item
    is_wide = len(sample[0]) > _WIDEST_PLAIN_TABLE
    return starts_with_fractions or (is_wide and is_on_one_scale and repeats_in_a_row)


def is_yes_or_no_matrix(sample: Sample) -> bool:
    """Return whether the cells are all 0, 1, true or false, apart from a header and a column of ids."""
    below = sample[1:] if len(sample) > 2 else sample
    cells = [row[1:] for row in below]
    return are_yes_or_no(cell for row in cells for cell in row if cell) and is_bare_matrix(cells)


def are_lists_of_codes(cells: Sequence[str]) -> bool:
    """Return whether most cells hold several ids of one pattern that has digits, such as "N1 N2 N3"."""
    lists = [cell.split() for cell in cells if cell and not re.fullmatch(r"\d{1,3}( \d{3})+", cell)]
    if 2 * sum(len(words) > 1 for words in lists) <= len(lists) or max(map(len, lists)) < 3:
        return False
    shapes = {re.sub(r"\d+", "0", word) for words in lists for word in words}
    return len(shapes) == 1 and "0" in shapes.pop()


def lines_advice(sample: Sample) -> str:
    """Return advice for an error message on which of the layouts "lists" and "baskets" could read these rows."""
    if not first_cells_differ(sample):
        return ADVICE["baskets"]
    return ADVICE["lists"] if starts_with_rising_ids(sample) else f"{ADVICE['lists']}; {ADVICE['baskets']}"
