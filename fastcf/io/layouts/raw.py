"""What every layout yields."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fastcf.data.arrays import Column
from fastcf.data.schema import Schema
from fastcf.io.parsing.tables import Where


class RawRows(NamedTuple):
    """Unchecked columns by role: user and item, then any of rating, time, quantity and label."""

    columns: dict[str, Column]
    names: dict[str, str]  # by role, what the summary calls the column
    where: Where
    skipped: Counter[str]
    has_header: bool = False  # if so, a row that repeats the names is no rating
    notes: Sequence[str] = ()
    form: Schema = Schema()  # as much of the schema as the layout shows
    full_user_column: str | None = None  # another column that could be the users', and has no blanks
