"""Cleaning a column of user or item ids: finding blanks, tidying integers such as 12.0, and numbering the ids."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastcf.data import arrays
from fastcf.data.arrays import Column, matches, to_arrow, to_numpy
from fastcf.data.ids import Ids
from fastcf.data.summary import counted
from fastcf.io.cleaning.conventions import Conventions, IdClues
from fastcf.io.parsing.dialect import MISSING
from fastcf.kernels.sparse.csr import MAX_SIDE
from fastcf.kernels.sparse.sorting import count_keys, looked_up, renumbered, unsigned, used_keys

PLACEHOLDER = rf"{MISSING}|^(nil|undefined|\(null\)|[-?])$"  # ids that may stand for a blank
_DIGITS = r"^-?[0-9]+$"
# Integers as pandas writes them beside blanks, and as spreadsheets group them. 1.000 is a thousand.
_POINT_ZERO = r"^(0|-?[1-9][0-9]{0,14})\.(0|00|0{4,})$"
_GROUPED = r"^-?[1-9][0-9]{0,2}([,.'’\p{Zs}][0-9]{3})+$"
_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"
_FRACTIONAL = r"^-?[0-9]+\.[0-9]+$"
_SAMPLED_IDS = 10_000  # distinct ids sampled from each part, to see whether most are integers
_BUSIEST_IDS = 100  # how many of its most common ids each part reports
_FEW_ODD_SHARE = 0.1  # if at most this share of the ids are not numbers, the summary points them out
_TABLE_PER_ROW = 2  # integer ids are numbered with a lookup table if it needs at most this many entries per row


class CodedIds(NamedTuple):
    """A column of ids: the sorted distinct ids, and each row's index into them."""

    distinct: pa.Array
    codes: np.ndarray


class IdColumn:
    """A raw column of ids, stored as its distinct `values` (null where blank) and each row's index into them.

    A row that was null has the index `len(values)`.
    """

    def __init__(self, column: Column, noun: str):
        codes, distinct = _encoded(column)
        distinct = arrays.as_ids(distinct, noun)
        self.values = arrays.trimmed(distinct) if arrays.is_text(distinct) else distinct
        self.codes = to_numpy(codes, null=len(distinct))
        self._has_nulls = codes.null_count > 0
        self.noun = noun

    def blank(self) -> np.ndarray:
        """Return a mask of the rows that have no id."""
        is_blank = self._rows(to_numpy(self.values.is_null()))
        return is_blank | (self.codes == len(self.values)) if self._has_nulls else is_blank

    def matching(self, pattern: str) -> np.ndarray:
        """Return a mask of the rows whose id is text that contains a match of the regular expression."""
        return self._rows(self._matches(pattern))

    def among(self, spellings: Collection[str]) -> np.ndarray:
        """Return a mask of the rows whose id is one of these strings."""
        if not spellings or not arrays.is_text(self.values):
            return np.zeros(len(self.codes), bool)
        return self._rows(to_numpy(pc.is_in(self.values, value_set=arrays.texts(spellings))))

    def spelling(self, row: int) -> str:
        return str(self.values[int(self.codes[row])])

    def clues(self, keep: np.ndarray | slice) -> IdClues:
        """Return the evidence, from the rows in `keep`, on whether the ids are integers and which may be blanks."""
        counts = self._counts(self.codes[keep])
        is_placeholder = self._matches(PLACEHOLDER)
        ordinary = np.flatnonzero((counts > 0) & ~is_placeholder)
        busiest = (
            ordinary
            if len(ordinary) <= _BUSIEST_IDS
            else ordinary[np.argpartition(-counts[ordinary], _BUSIEST_IDS)[:_BUSIEST_IDS]]
        )
        tallies = self._tally(np.flatnonzero(is_placeholder), counts), self._tally(busiest, counts)
        if not arrays.is_text(self.values):
            return IdClues(*tallies, integer_lead=min(len(ordinary), _SAMPLED_IDS))
        ids = self.values.take(to_arrow(ordinary))
        odd = ids.filter(to_arrow(~matches(ids, _DIGITS)))
        # Try one id first: if that is a word, there is no need to tidy all the others.
        has_words = not all(matches(normalize_integers(some), _DIGITS).all() for some in (odd[:1], odd) if len(some))
        sample = normalize_integers(ids.take(to_arrow(np.arange(0, len(ids), len(ids) // _SAMPLED_IDS + 1))))
        integers = int(np.count_nonzero(matches(sample, _INTEGER)))
        has_untidy = (integers > 0 and not normalize_integers(odd).equals(odd)) if has_words else len(odd) > 0
        return IdClues(
            *tallies,
            has_words=has_words,
            has_untidy=has_untidy,
            has_fractions=bool(matches(sample, _FRACTIONAL).any()),
            integer_lead=2 * integers - len(sample),
        )

    def kept(self, keep: np.ndarray | slice, tidy: bool) -> CodedIds:
        """Return the ids of the rows in `keep`. They become integers if all of those ids are integers.

        If `tidy` is true, spellings such as 1.0 and 1,234 count as integers.
        """
        codes = self.codes[keep]
        used = used_keys(codes, len(self.values))
        if not used.all():
            codes = renumbered(codes, used)
        distinct = self.values.filter(to_arrow(used))
        if tidy and arrays.is_text(distinct):
            distinct = normalize_integers(distinct)
        return _sort_and_merge(arrays.as_ids(distinct, self.noun), codes)

    def _counts(self, codes: np.ndarray) -> np.ndarray:
        return count_keys(unsigned(codes), len(self.values))

    def _tally(self, positions: np.ndarray, counts: np.ndarray) -> Counter[str]:
        """Return the number of rows of each distinct id at `positions`, keyed by the id as text."""
        tally: Counter[str] = Counter()
        for value, count in zip(
            self.values.take(to_arrow(positions)).to_pylist(), counts[positions].tolist(), strict=True
        ):
            tally[str(value)] += count
        return +tally

    def _matches(self, pattern: str) -> np.ndarray:
        return matches(self.values, pattern) if arrays.is_text(self.values) else np.zeros(len(self.values), bool)

    def _rows(self, marked: np.ndarray) -> np.ndarray:
        """Expand a mask over the distinct values to a mask over the rows."""
        return np.append(marked, False)[self.codes] if marked.any() else np.zeros(len(self.codes), bool)


def _encoded(column: Column) -> tuple[pa.Array, pa.Array]:
    """Dictionary-encode a column, and return (each row's index among the distinct values, the distinct values).

    Small non-negative integers go through a lookup table, which is faster than hashing.
    """
    if pa.types.is_integer(column.type) and len(column) and not column.null_count:
        numbers = to_numpy(column)
        size = int(numbers.max()) + 1
        if numbers.min() >= 0 and size <= min(_TABLE_PER_ROW * len(numbers), MAX_SIDE):
            is_used = used_keys(numbers, size)
            return to_arrow(renumbered(numbers, is_used)), to_arrow(np.flatnonzero(is_used))
    return arrays.encoded(column)


def _sort_and_merge(ids: pa.Array, codes: np.ndarray) -> CodedIds:
    """Sort the ids, merge any that are now equal (such as 1.0 and 1), and update each row's index in `codes`."""
    if to_numpy(pc.less(ids[:-1], ids[1:])).all():
        return CodedIds(ids, codes)
    ranks = to_numpy(pc.rank(ids, tiebreaker="dense")).astype(np.int32) - 1
    one_of_each = np.empty(ranks.max() + 1, np.int64)
    one_of_each[ranks] = np.arange(len(ranks))
    return CodedIds(ids.take(to_arrow(one_of_each)), looked_up(ranks, codes))


def normalize_integers(ids: Column) -> Column:
    """Rewrite text such as 1.0, 1,234 and full-width digits as plain integers. The result is still text."""
    if not to_numpy(pc.string_is_ascii(ids), null=True).all():
        ids = pc.utf8_normalize(ids, "NFKC")
    ids = pc.replace_substring_regex(ids, _POINT_ZERO, r"\1")
    return pc.if_else(pc.match_substring_regex(ids, _GROUPED), pc.replace_substring_regex(ids, r"[^-0-9]", ""), ids)


def match_known_spelling(new: pa.Array, known: Ids) -> pa.Array:
    """Return the `new` ids spelled as in `known`: 2 becomes "2.0" if only that is known, and "2.0" becomes "2"."""
    text = new.cast(arrays.TEXT)
    if arrays.is_text(new):
        other = arrays.joined(normalize_integers(text))
    elif known.is_text:
        other = pc.binary_join_element_wise(text, arrays.text(".0"), arrays.text(""))
    else:
        return new
    if other.equals(text):
        return new
    is_other = (known.find(text) < 0) & (known.find(other) >= 0)
    return pc.if_else(to_arrow(is_other), other, text) if is_other.any() else new


def id_notes(ids: Ids, conventions: Conventions) -> list[str]:
    """Return notes for the summary on ids that were rewritten as integers, taken as missing, or look damaged."""
    notes = []
    if ids.noun in conventions.respelled:
        notes.append(f"Read the {ids.noun} ids as whole numbers, so that 1234.0 and 1,234 are both 1234.")
    if blanks := conventions.schema.id_rule(ids.noun).blanks:
        notes.append(f"Took the {ids.noun} {', '.join(blanks)} as a blank.")
    if not ids.is_text:
        return notes
    odd, rounded = ~matches(ids.values, _DIGITS), matches(ids.values, r"^\d(\.\d+)?E\+\d+$")
    if rounded.any():
        example = str(ids.values[int(rounded.argmax())])
        notes.append(f"A spreadsheet may have rounded {ids.noun} ids such as {example[:40]}.")
    elif 0 < odd.sum() <= _FEW_ODD_SHARE * len(ids):
        example = str(ids.values[int(odd.argmax())])
        others = counted(int(odd.sum()), "other")
        notes.append(f"Most {ids.noun} ids are numbers. Kept {others} too, such as {example[:40]!r}.")
    return notes
