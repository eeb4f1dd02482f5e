"""Detecting the separator and the header of delimited text, and splitting rows that have quotes."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastcf.errors import InputError
from fastcf.io.column_roles import count_role_names, normalize_name, role_of
from fastcf.io.parsing.tables import SAMPLE_ROWS
from fastcf.io.sources import Content, contains

MISSING = r"(?i)^(na|nan|nat|#?n/a|<na>|null|none|\\N)$"  # spellings of a missing value
# The label of a row or column of totals.
TOTAL = r"(?i)^((grand |sub-?)?totals?|sum|summe|gesamt|average|mean|count)( ?:| \(.*\))?$"
SUBSTITUTE_SEPARATOR = b"\x1f"  # replaces a separator of several bytes, since Arrow can split on only one
SEPARATORS = ("::", "\t", ";", "|", ",", " ")
_SPELLINGS = {"\\t": "\t", "tab": "\t", "space": " ", "\\s+": " "}
_QUOTED = rb'"(?:[^"]++|"")*+"'
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


_FIELDS_CHECKED = 50  # per row, when looking for column names
_ROWS_CHECKED = 10  # at the top of the file, when looking for a header


class _SeparatorScore(NamedTuple):
    """How well a separator fits the first lines. Scores compare as tuples, so `has_header` matters most."""

    has_header: bool
    rows_of_usual_width: int
    is_expected: bool
    is_rare_in_values: bool  # commas and bars also occur in titles and lists of genres; tabs and :: hardly do
    width: int


class Record(NamedTuple):
    """One row of text: the byte offsets of its start and end, and its fields without quotes."""

    start: int
    stop: int
    fields: list[str]


def delimiter(sep: str) -> bytes:
    """Return the single byte that separates fields in the output of `normalize_separators`."""
    return sep.encode() if len(sep.encode()) == 1 else SUBSTITUTE_SEPARATOR


def normalize_separators(content: Content, sep: str) -> Content:
    """Return the text in a form that Arrow can parse: one byte between fields, and no space before an opening quote."""
    if (
        delimiter(sep) != SUBSTITUTE_SEPARATOR
        and sep != " "
        and not (contains(content, b'"') and contains(content, b" "))
    ):
        return content
    data = bytes(content)
    if sep == " " and b'"' not in data:
        return _squeeze_spaces(data)
    if sep == " ":
        if data.startswith(b" ") or any(gap in data for gap in (b"  ", b"\t", b" \n", b"\n ")):
            gaps = rb"(?m)((?<!\S)%b(?!\S))|^[ \t]+|[ \t]+$|[ \t]{2,}|\t" % _QUOTED
            return re.sub(gaps, lambda found: found[1] or (b"" if _at_edge(found) else b" "), data)
        return data.rstrip(b" ")
    mark = delimiter(sep)
    if mark == SUBSTITUTE_SEPARATOR:
        data = data.replace(sep.encode(), mark)
    if b'"' in data and (data.startswith(b" ") or _has_padded_quote(data, mark)):
        return re.sub(rb"(?<![^\n%b]) *+(%b)" % (re.escape(mark), _QUOTED), rb"\1", data)
    return data


def _squeeze_spaces(data: bytes) -> bytes:
    """Replace each run of spaces and tabs with one space, and remove the spaces at both ends of each line."""
    text = np.frombuffer(b"\n%b\n" % data.replace(b"\t", b" "), np.uint8)
    is_space = text == ord(" ")
    follows_gap = np.append(True, is_space[:-1] | (text[:-1] == ord("\n")))
    text = text[~(is_space & follows_gap)]
    return text.tobytes().replace(b" \n", b"\n")[1:-1]


def _has_padded_quote(data: bytes, mark: bytes) -> bool:
    """Return whether a space comes between the start of some field and its opening quote."""
    # One byte is found many times faster than three.
    if b" " not in data:
        return False
    span = max(data.find(b'"') - 2, 0), data.rfind(b'"') + 1
    return any(data.find(before + b' "', *span) >= 0 for before in (mark, b" ", b"\n"))


def _at_edge(gap: re.Match) -> bool:
    """Return whether a matched run of spaces is at the start or the end of a line."""
    before, after = gap.string[max(gap.start() - 1, 0) : gap.start()], gap.string[gap.end() : gap.end() + 1]
    return before in b"\n" or after in b"\n"


def _field_pattern(sep: str) -> bytes:
    """Return a regular expression for one field. A quote that does not close at the field's end is plain text."""
    mark = re.escape(delimiter(sep))
    return rb"(?:%b%b(?![^\n%b])|[^\n%b]*+)" % (_QUOTED, b"" if sep == " " else b" *", mark, mark)


def rows(data: Content, sep: str, start: int = 0) -> Iterator[re.Match]:
    """Yield a regex match for each row of `data`, which must have been through `normalize_separators`.

    A row spans several lines if a quoted field does.
    """
    field = _field_pattern(sep)
    pattern = re.compile(rb"(?!\Z)%b(?:%b%b)*+\n?" % (field, re.escape(delimiter(sep)), field))
    return pattern.finditer(data, start)


def rows_with_suspect_quotes(data: Content, sep: str, start: int, width: int) -> Iterator[re.Match]:
    """Yield the rows that may hold a stray quote.

    In such a row, a quoted field does not end with its quote, or contains a line that has `width` fields itself.
    """
    mark = re.escape(delimiter(sep))
    whole_row = rb"(?:[^\n%b]*+%b){%d}" % (mark, mark, width - 1)
    quoted = rb'"(?:[^"\n]++|""|\n(?!%b))*+"(?![^\n%b])' % (whole_row, mark)
    field = rb'(?:%b|(?!")[^\n%b]*+)' % (quoted, mark)
    sound_rows = re.compile(rb'(?:[^"\n]*+\n|%b(?:%b%b)*+(?:\n|\Z))*+' % (field, mark, field))
    while row := next(rows(data, sep, sound_rows.match(data, start).end()), None):  # type: ignore[union-attr]
        yield row
        start = row.end()


def raw_fields(row: bytes, sep: str) -> list[bytes]:
    """Split one row into its fields, keeping their quotes."""
    mark = delimiter(sep)
    return re.findall(rb"(%b)%b" % (_field_pattern(sep), re.escape(mark)), row.removesuffix(b"\n") + mark)


def sample(data: Content, sep: str) -> list[Record]:
    """Parse the first `SAMPLE_ROWS` non-empty rows of `data`, which must have been through `normalize_separators`."""
    records = (Record(*row.span(), [_unquoted(field) for field in raw_fields(row[0], sep)]) for row in rows(data, sep))
    return list(islice((record for record in records if any(record.fields)), SAMPLE_ROWS))


def _unquoted(raw: bytes) -> str:
    field = raw.decode(errors="replace").strip()
    return field[1:-1].replace('""', '"').strip() if field[:1] == field[-1:] == '"' else field


def _usual_width(records: list[Record]) -> tuple[int, int]:
    """Return the most common number of fields, and how many rows have it. Rows with a single field are ignored."""
    widths = Counter(len(record.fields) for record in records if len(record.fields) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def find_separator(head: bytes, given: str | None, expected: str | None = None) -> str:
    """Return the `given` separator, or else the one that splits most lines of `head` into the same number of fields.

    A separator that reveals a header is preferred, and `expected` wins a tie.
    """
    if given is not None:
        sep = _SPELLINGS.get(given, given)
        if not sep or set(sep) & set('"\r\n\0') or not (sep.isprintable() or sep.isascii()):
            raise InputError(f"{given!r} cannot be a separator; give `sep` such as , or ; or tab or space")
        return sep
    scores: dict[str, _SeparatorScore] = {}
    for sep in dict.fromkeys([*SEPARATORS, expected or " "]):
        records = sample(normalize_separators(head, sep), sep) if sep.encode() in head else []
        width, count = _usual_width(records)
        split = sum(len(record.fields) > 1 for record in records)
        has_header = any(count_role_names(record.fields[:_FIELDS_CHECKED]) > 1 for record in records[:_ROWS_CHECKED])
        if sep == " ":  # a space may be part of a name, so it beats the other separators only if it reveals a header
            has_rival = any(score.has_header for score in scores.values())
            plausible = has_header and len(records[0].fields) == width and not has_rival
        else:
            plausible = has_header or 2 * split >= len(records)
        if count and plausible:
            scores[sep] = _SeparatorScore(
                has_header, count, is_expected=sep == expected, is_rare_in_values=sep in ("::", "\t"), width=width
            )
    best = max(scores, key=scores.__getitem__) if scores else " "
    if not scores and expected and not re.search(rb"[\t;|, ]", head):  # each line holds one field
        return expected
    if best == "\t" and expected != "\t" and _mixes_spaces_with_tabs(head):
        return " "
    return best


def _mixes_spaces_with_tabs(head: bytes) -> bool:
    """Return whether both spaces and tabs separate the fields, as in `1 10 4<tab>97`."""
    records = sample(head, "\t")
    spaced = [field for record in records[len(records) > 1 :] for field in record.fields if " " in field]
    are_codes = all(re.fullmatch(r"\w*\d[\w.]*", word) for field in spaced for word in field.split())
    are_grouped = all(re.fullmatch(r"\d{1,3}( \d{3})+", field) for field in spaced)  # 1 234 is one number
    widths = {len(" ".join(record.fields).split()) for record in records}
    return are_codes and not are_grouped and len(widths) == 1


def find_table(records: list[Record], known: Collection[str]) -> tuple[int, bool]:
    """Return the index of the record where the table starts, and whether that record is a header.

    Titles and comments above the table are skipped. `known` lists extra column names that mark a header.
    """
    width, count = _usual_width(records)
    if not count:
        raise InputError("found only one column; a row needs at least two, and `sep` names what parts them")
    known = {normalize_name(name) for name in known} - {""}
    numeric = [_is_numeric(records[len(records) // 2 :], column) for column in range(width)]
    first = None
    for at, (_, _, fields) in enumerate(records):
        filled = [field for field in fields if field]
        numbers = sum(map(is_number, filled))
        names = sum(bool(role_of(field)) or normalize_name(field) in known for field in filled if not is_number(field))
        # One known name will do in a full row of words; a title such as "Customer,ACME" is shorter.
        all_words = not numbers and len(filled) >= max(width - 1, 2)
        if names > (0 if all_words else 1) and not _is_comment(fields, width):
            return at, True
        is_title = len(filled) == 1 and fields[0] and not numbers
        if is_title or _is_comment(fields, width):
            continue
        first = at if first is None else first
        is_full = len(fields) == width == len(filled)
        if is_number(fields[0]) or (is_full and (numbers or not any(numeric))):
            break  # a row of data, so no header can follow
    first = first or 0
    fields = records[first].fields
    above_numbers = any(field and is_numeric for field, is_numeric in zip(fields, numeric, strict=False))
    return first, above_numbers and not any(map(is_number, fields))


def find_header(records: list[Record]) -> int:
    """Return the index of the header, in a table known to have one.

    Titles, which fill one or two fields, are skipped.
    """
    width = _usual_width(records)[0]
    filled = [sum(map(bool, record.fields)) for record in records]
    return next((at for at, count in enumerate(filled) if count > min(width - 2, 2)), 0)


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def _is_numeric(records: list[Record], column: int) -> bool:
    """Return whether a column has values, and all of them are numbers."""
    values = [value for record in records for value in record.fields[column : column + 1] if value]
    return bool(values) and all(map(is_number, values))


def _is_comment(fields: list[str], width: int) -> bool:
    if len(fields) != width:
        return fields[0].startswith(("#", "%"))
    return fields[0].split(" ")[0] == "#" and not any(map(role_of, fields))
