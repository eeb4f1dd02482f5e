"""What every layout yields."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fastcf.data.arrays import Column
from fastcf.data.schema import Schema
from fastcf.io.parsing.tables import Where


class RawRows(NamedTuple):
    """The output of every layout: columns by role, not yet cleaned.

    The roles are user and item, and any of rating, time, quantity and label.
    """

    columns: dict[str, Column]
    names: dict[str, str]  # for each role, the column's name in the summary
    where: Where
    skipped: Counter[str]  # how many lines were skipped, by reason
    has_header: bool = False  # if true, later rows that repeat the header are skipped
    notes: Sequence[str] = ()
    schema: Schema = Schema()  # the fields that the layout knows; cleaning fills in the others
    full_user_column: str | None = None  # another possible user column, suggested if this one has many blanks
