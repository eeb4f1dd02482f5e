"""Working out, from a delimited file's first lines, its separator and where its table starts."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastcf.errors import InputError
from fastcf.io.column_roles import plain, role_of
from fastcf.io.parsing.tables import SAMPLE_ROWS
from fastcf.io.sources import Content, has

MISSING = r"(?i)^(na|nan|nat|#?n/a|<na>|null|none|\\N)$"
TOTAL = r"(?i)^((grand |sub-?)?totals?|sum|summe|gesamt|average|mean|count)( ?:| \(.*\))?$"
STAND_IN = b"\x1f"  # for a separator of several bytes: Arrow splits on one
SEPARATORS = ("::", "\t", ";", "|", ",", " ")
_SPELLINGS = {"\\t": "\t", "tab": "\t", "space": " ", "\\s+": " "}
_QUOTED = rb'"(?:[^"]++|"")*+"'
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


class Record(NamedTuple):
    start: int
    stop: int
    fields: list[str]


def delimiter(sep: str) -> bytes:
    """The one byte between fields once `tidied` has run."""
    return sep.encode() if len(sep.encode()) == 1 else STAND_IN


def tidied(content: Content, sep: str) -> Content:
    """Text with one `delimiter` between fields and no space ahead of an opening quote."""
    if delimiter(sep) != STAND_IN and sep != " " and not (has(content, b'"') and has(content, b" ")):
        return content
    data = bytes(content)
    if sep == " " and b'"' not in data:
        return _squeezed(data)
    if sep == " ":
        if data.startswith(b" ") or any(gap in data for gap in (b"  ", b"\t", b" \n", b"\n ")):
            gaps = rb"(?m)((?<!\S)%b(?!\S))|^[ \t]+|[ \t]+$|[ \t]{2,}|\t" % _QUOTED
            return re.sub(gaps, lambda found: found[1] or (b"" if _at_edge(found) else b" "), data)
        return data.rstrip(b" ")
    mark = delimiter(sep)
    if mark == STAND_IN:
        data = data.replace(sep.encode(), mark)
    if b'"' in data and (data.startswith(b" ") or _has_padded_quote(data, mark)):
        return re.sub(rb"(?<![^\n%b]) *+(%b)" % (re.escape(mark), _QUOTED), rb"\1", data)
    return data


def _squeezed(data: bytes) -> bytes:
    """Text with one space for each run of spaces and tabs, and none at either end of a line."""
    text = np.frombuffer(b"\n%b\n" % data.replace(b"\t", b" "), np.uint8)
    is_space = text == ord(" ")
    follows_gap = np.append(True, is_space[:-1] | (text[:-1] == ord("\n")))
    text = text[~(is_space & follows_gap)]
    return text.tobytes().replace(b" \n", b"\n")[1:-1]


def _has_padded_quote(data: bytes, mark: bytes) -> bool:
    # One byte is found many times faster than three.
    if b" " not in data:
        return False
    span = max(data.find(b'"') - 2, 0), data.rfind(b'"') + 1
    return any(data.find(before + b' "', *span) >= 0 for before in (mark, b" ", b"\n"))


def _at_edge(gap: re.Match) -> bool:
    before, after = gap.string[max(gap.start() - 1, 0) : gap.start()], gap.string[gap.end() : gap.end() + 1]
    return before in b"\n" or after in b"\n"


def _field(sep: str) -> bytes:
    """A field's pattern. A quote that does not close at the end of a field is taken as plain text."""
    mark = re.escape(delimiter(sep))
    return rb"(?:%b%b(?![^\n%b])|[^\n%b]*+)" % (_QUOTED, b"" if sep == " " else b" *", mark, mark)


def rows(data: Content, sep: str, start: int = 0) -> Iterator[re.Match]:
    """Each row of `tidied` text. A row runs over several lines where a quoted field does."""
    field = _field(sep)
    pattern = re.compile(rb"(?!\Z)%b(?:%b%b)*+\n?" % (field, re.escape(delimiter(sep)), field))
    return pattern.finditer(data, start)


def doubtful_rows(data: Content, sep: str, start: int, width: int) -> Iterator[re.Match]:
    """The rows in which a quoted field does not end with its quote, or takes in a line that could be a row itself."""
    mark = re.escape(delimiter(sep))
    whole_row = rb"(?:[^\n%b]*+%b){%d}" % (mark, mark, width - 1)
    quoted = rb'"(?:[^"\n]++|""|\n(?!%b))*+"(?![^\n%b])' % (whole_row, mark)
    field = rb'(?:%b|(?!")[^\n%b]*+)' % (quoted, mark)
    sound_rows = re.compile(rb'(?:[^"\n]*+\n|%b(?:%b%b)*+(?:\n|\Z))*+' % (field, mark, field))
    while row := next(rows(data, sep, sound_rows.match(data, start).end()), None):  # type: ignore[union-attr]
        yield row
        start = row.end()


def raw_fields(row: bytes, sep: str) -> list[bytes]:
    mark = delimiter(sep)
    return re.findall(rb"(%b)%b" % (_field(sep), re.escape(mark)), row.removesuffix(b"\n") + mark)


def sample(data: Content, sep: str) -> list[Record]:
    """The first rows of `tidied` text that hold anything."""
    records = (Record(*row.span(), [_unquoted(field) for field in raw_fields(row[0], sep)]) for row in rows(data, sep))
    return list(islice((record for record in records if any(record.fields)), SAMPLE_ROWS))


def _unquoted(raw: bytes) -> str:
    field = raw.decode(errors="replace").strip()
    return field[1:-1].replace('""', '"').strip() if field[:1] == field[-1:] == '"' else field


def _usual_width(records: list[Record]) -> tuple[int, int]:
    """The commonest (number of fields, rows that have it), among rows of two fields or more."""
    widths = Counter(len(record.fields) for record in records if len(record.fields) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def find_separator(head: bytes, given: str | None, expected: str | None = None) -> str:
    """The separator that cuts most of the first lines into the same number of fields. `expected` wins a tie."""
    if given is not None:
        sep = _SPELLINGS.get(given, given)
        if not sep or set(sep) & set('"\r\n\0') or not (sep.isprintable() or sep.isascii()):
            raise InputError(f"{given!r} cannot be a separator; give `sep` such as , or ; or tab or space")
        return sep
    scores: dict[str, tuple] = {}
    for sep in dict.fromkeys([*SEPARATORS, expected or " "]):
        records = sample(tidied(head, sep), sep) if sep.encode() in head else []
        width, count = _usual_width(records)
        split = sum(len(record.fields) > 1 for record in records)
        titled = any(sum(map(bool, map(role_of, fields[:50]))) > 1 for _, _, fields in records[:10])
        if sep == " ":  # a space may well be part of a name, so only a header lets it outbid the others
            plausible = titled and len(records[0].fields) == width and not any(s[0] for s in scores.values())
        else:
            plausible = titled or 2 * split >= len(records)
        if count and plausible:
            # Commas and bars also turn up within titles and lists of genres; tabs and :: hardly do.
            scores[sep] = (titled, count, sep == expected, sep in SEPARATORS[:2], width)
    best = max(scores, key=scores.__getitem__) if scores else " "
    if not scores and expected and not re.search(rb"[\t;|, ]", head):  # each line holds one field
        return expected
    return " " if best == "\t" != expected and _mixes_spaces_with_tabs(head) else best


def _mixes_spaces_with_tabs(head: bytes) -> bool:
    """Whether rows such as `1 10 4<tab>97` have more columns than their tabs show."""
    records = sample(head, "\t")
    spaced = [field for record in records[len(records) > 1 :] for field in record.fields if " " in field]
    are_codes = all(re.fullmatch(r"\w*\d[\w.]*", word) for field in spaced for word in field.split())
    are_grouped = all(re.fullmatch(r"\d{1,3}( \d{3})+", field) for field in spaced)  # 1 234 is one number
    widths = {len(" ".join(record.fields).split()) for record in records}
    return are_codes and not are_grouped and len(widths) == 1


def find_table(records: list[Record], known: Collection[str]) -> tuple[int, bool]:
    """The (record where the table starts, whether that is a header). `known` are more column names."""
    width, count = _usual_width(records)
    if not count:
        raise InputError("found only one column; a row needs at least two, and `sep` names what parts them")
    known = {plain(name) for name in known} - {""}
    numeric = [_is_numeric(records[len(records) // 2 :], column) for column in range(width)]
    first = None
    for at, (_, _, fields) in enumerate(records):
        filled = [field for field in fields if field]
        numbers = sum(map(is_number, filled))
        names = sum(bool(role_of(field)) or plain(field) in known for field in filled if not is_number(field))
        # One known name will do in a full row of words; a title such as "Customer,ACME" is shorter.
        all_words = not numbers and len(filled) >= max(width - 1, 2)
        if names > (0 if all_words else 1) and not _is_comment(fields, width):
            return at, True
        if _is_comment(fields, width) or (len(filled) == 1 and fields[0] and not numbers):
            continue
        first = at if first is None else first
        if is_number(fields[0]) or (len(fields) == width == len(filled) and (numbers or not any(numeric))):
            break  # a row of data, so no header can follow
    first = first or 0
    fields = records[first].fields
    above_numbers = any(field and is_numeric for field, is_numeric in zip(fields, numeric, strict=False))
    return first, above_numbers and not any(map(is_number, fields))


def find_header(records: list[Record]) -> int:
    """Where a table that must have a header starts: below any titles, which fill one field or two of many."""
    width = _usual_width(records)[0]
    filled = [sum(map(bool, record.fields)) for record in records]
    return next((at for at, count in enumerate(filled) if count > min(width - 2, 2)), 0)


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def _is_numeric(records: list[Record], column: int) -> bool:
    values = [value for record in records for value in record.fields[column : column + 1] if value]
    return bool(values) and all(map(is_number, values))


def _is_comment(fields: list[str], width: int) -> bool:
    if len(fields) != width:
        return fields[0].startswith(("#", "%"))
    return fields[0].split(" ")[0] == "#" and not any(map(role_of, fields))
