"""Parsing JSON into a table. The file holds one object on each line (JSON Lines), or one array of objects."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import pyarrow as pa
lazy from pyarrow import json as arrow_json

from fastcf.data import arrays
from fastcf.data.arrays import Column
from fastcf.errors import InputError
from fastcf.io.parsing.tables import SAMPLE_ROWS, EmptyError, TypedTable, cells_as_text
from fastcf.io.sources import MAX_LINE, TOO_LARGE
from fastcf.runtime import memory

# This many lines from the start, and as many from the rest of the file, show the fields and their types.
_SAMPLED_LINES = 1000
_MEMORY_PER_BYTE = 12  # bytes of Python objects for each byte of JSON
_ARROW_TYPES = {
    frozenset([str]): pa.string(),  # or Arrow would take an id such as 2001-01-01 for a date
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
}


def parse_json(text: bytes) -> TypedTable:
    """Parse JSON Lines or an array of objects into a table with one column for each field."""
    if re.match(rb"\s*\[", text):
        records = _require_objects(_parse_value(text, "JSON"))
        names = _field_names(records)
        return TypedTable(names, lambda at: _column(records, names[at]))
    return _JsonLines(text)


class _JsonLines(TypedTable):
    """A table over JSON Lines. Only the fields that are used get converted, so the others may hold anything."""

    def __init__(self, text: bytes):
        self._text = text
        self._sampled = _require_objects(_parse_value(line, "JSON Lines") for line in _sample_lines(text))
        every_record = cache(lambda: _require_objects(_parse_value(line, "JSON Lines") for line in self._lines()))
        super().__init__(_field_names(self._sampled), lambda at: _column(every_record(), self.names[at]))

    def _lines(self) -> Iterable[bytes]:
        memory.require(_MEMORY_PER_BYTE * len(self._text), "reading it", TOO_LARGE)
        return filter(bytes.strip, self._text.splitlines())

    def load(self, columns: Sequence[int], likely: Mapping[int, pa.DataType] | None = None) -> list[Column]:
        """Return the columns at these positions.

        Arrow parses them if each has one type, and else Python's slower `json`.
        """
        types = {self.names[at]: self._type(self.names[at], (likely or {}).get(at)) for at in columns}
        if all(kind is not None for kind in types.values()):
            options = arrow_json.ParseOptions(pa.schema(types), unexpected_field_behavior="ignore")
            with suppress(pa.ArrowInvalid):
                table = arrow_json.read_json(
                    pa.py_buffer(self._text), arrow_json.ReadOptions(block_size=MAX_LINE), options
                )
                return [table[self.names[at]] for at in columns]
        return super().load(columns)

    def first_cells(self, at: int) -> list[str]:
        return cells_as_text(record.get(self.names[at]) for record in self._sampled[:SAMPLE_ROWS])

    def _type(self, name: str, likely: pa.DataType | None) -> pa.DataType | None:
        """Return the Arrow type of a field in the sampled records, or None if its values have mixed types."""
        values = [record[name] for record in self._sampled if record.get(name) is not None]
        if values and all(isinstance(value, list) for value in values):
            inner = _ARROW_TYPES.get(frozenset(type(cell) for value in values for cell in value))
            return None if inner is None else pa.list_(inner)
        kind = _ARROW_TYPES.get(frozenset(map(type, values)))
        return likely if kind == pa.int64() and likely == pa.float64() else kind


def _sample_lines(text: bytes) -> list[bytes]:
    """Return all the lines of a small file. For a large file, return its first lines and others spread evenly."""
    lines = text[:MAX_LINE].splitlines()
    if len(text) <= MAX_LINE:
        return list(filter(bytes.strip, lines))
    starts = (text.find(b"\n", at) + 1 for at in range(0, len(text), len(text) // _SAMPLED_LINES))
    spread = (text[start : text.find(b"\n", start) % (len(text) + 1)] for start in starts if start)
    return list(filter(bytes.strip, [*lines[:-1][:_SAMPLED_LINES], *spread]))


def _parse_value(text: bytes, format_name: str) -> Any:
    memory.require(_MEMORY_PER_BYTE * len(text), "reading it", TOO_LARGE)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"it is not {format_name} ({error}, in {text[:60].decode(errors='replace')!r}); "
            "give an object on each line, or one array of objects"
        ) from None


def _require_objects(values: Iterable[Any]) -> list[dict]:
    """Return the values as a list, after checking that there are some and that each is a JSON object."""
    records = list(values)
    if not records:
        raise EmptyError("the file has no rows")
    if not all(isinstance(record, dict) for record in records):
        raise InputError('each of its records must be an object, such as {"user": 1, "item": 2}')
    return records


def _field_names(records: list[dict]) -> list[str]:
    """Return the field names of all the records, in the order of first appearance."""
    return list(dict.fromkeys(name for record in records for name in record))


def _column(records: list[dict], name: str) -> Column:
    return arrays.from_python([record.get(name) for record in records])
