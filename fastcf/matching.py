"""`fastcf.match`: for each row of a table, the most alike rows of another, by their names, text or vectors."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
lazy from scipy import sparse

from fastcf import kernels
from fastcf.data import text
from fastcf.data.item_features import unit_rows
from fastcf.data.ranking import Ranking
from fastcf.data.summary import counted
from fastcf.errors import InputError, check_int, check_number
from fastcf.io.records import Records, read_records
from fastcf.runtime import blocks
from fastcf.types import ColumnsLike, ItemsLike

_log = logging.getLogger(__name__)

_WORD_WEIGHT = 0.6  # of the whole words, beside 1 for the letter triples
_LONGEST_NAME = 60
_NAMED_ROWS = 3  # of those with no match


def match(
    left: ItemsLike | Sequence[str],
    right: ItemsLike | Sequence[str] | None = None,
    on: ColumnsLike | Mapping[str, str] = None,
    k: int = 10,
    min_score: float | None = None,
    *,
    encoding: str | None = None,
    n_jobs: int = -1,
) -> Ranking:
    """Return, for each row of `left`, the most alike rows of `right`, or the most alike other rows of `left`.

    Text is compared by the cosine of its TF-IDF weighted letter triples and words, so typos, word order and
    punctuation matter little. Vectors are compared by their cosine. The search is exact.

    Parameters
    ----------
    left : list of str, path, DataFrame or ndarray
        Names, a table, or an array with a vector in each row. A table's ids come from a column such as `id`. With no
        such column, and in a list or an array, they are the positions from 0.
    right : list of str, path, DataFrame or ndarray, optional
        The rows to choose among. By default `left` is matched with itself, which finds near-duplicates.
    on : str, list of str or mapping, optional
        The columns to compare, or `{left column: right column}`. By default that is the vectors if the table has any,
        or else the column of names or titles.
    k : int, default 10
        The most matches for each row.
    min_score : float, optional
        Keep only scores above this. They run up to 1, and 0.8 suits near-duplicates.
    encoding : str, default UTF-8
        The encoding of the files.
    n_jobs : int, default -1
        The threads to use; -1 is every core.

    Returns
    -------
    Ranking
        With the columns left, right and score, and the names. A row with no match has an empty list.

    Examples
    --------
    >>> fastcf.match(["Sony PS-LX350H turntable"], ["Bose speaker", "Turntable Sony PSLX350H"], k=1).to_frame()
    """
    k, threshold = check_int("k", k), check_min_score(min_score)
    with blocks.default_threads(n_jobs):
        sides = [read_records(left, list(on) if isinstance(on, Mapping) else on, encoding)]
        if right is not None:
            sides.append(read_records(right, list(on.values()) if isinstance(on, Mapping) else on, encoding))
    ranking = match_records(sides, k, threshold, n_jobs)
    _log.info("%s", " ".join([*(side.summary for side in sides), describe_unmatched(ranking, threshold)]).strip())
    return ranking


def check_min_score(min_score: float | None) -> float:
    """Return the score that a match must pass. Refuse one that none could."""
    threshold = 0.0 if min_score is None else check_number("min_score", min_score, -1)
    if threshold >= 1:
        raise InputError("only scores above `min_score` are kept, and a score is at most 1; for equal rows try 0.999")
    return threshold


def match_records(sides: Sequence[Records], k: int, min_score: float, n_jobs: int) -> Ranking:
    """Match the first of `sides` with the second, or with itself if there is only one."""
    queries, *candidates = _as_rows(sides)
    left, right = sides[0].ids, sides[-1].ids
    indices, scores = kernels.neighbors(
        queries, k=min(k, len(right)), candidates=next(iter(candidates), None), min_score=min_score, n_jobs=n_jobs
    )
    return Ranking(left, right, None, indices, scores, ("left", "right"))


def describe_unmatched(ranking: Ranking, min_score: float) -> str:
    """Return a sentence that counts the rows with no match and names the first few, or "" if there are none."""
    assert ranking.queries is not None
    unmatched = np.flatnonzero(ranking.lengths() == 0)
    if not len(unmatched):
        return ""
    full_names = (ranking.queries.name(row) for row in unmatched[:_NAMED_ROWS].tolist())
    names = "; ".join(name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..." for name in full_names)
    above = f" above {min_score:g}" if min_score else ""
    before = ", such as" if len(unmatched) > _NAMED_ROWS else ":"
    return f"No match{above} for {len(unmatched):,} of {counted(len(ranking.queries), 'row')}{before} {names}."


def _as_rows(sides: Sequence[Records]) -> list[np.ndarray] | list[sparse.csr_matrix]:
    """Return a matrix for each side, whose rows are to be compared by cosine. Both have the same columns."""
    first, last = sides[0], sides[-1]
    if (first.vectors is None) != (last.vectors is None) or len(first.texts) != len(last.texts):
        raise InputError(
            f"the two sides must have the same kind of columns; choose them with `on`. {first.summary} {last.summary}"
        )
    if first.vectors is not None and last.vectors is not None:
        if (lengths := (first.vectors.shape[1], last.vectors.shape[1]))[0] != lengths[1]:
            raise InputError("the vectors have {:,} numbers on the left and {:,} on the right".format(*lengths))
        return [np.nan_to_num(side.vectors) for side in sides if side.vectors is not None]
    parts = []
    for columns in zip(*(side.texts for side in sides), strict=True):
        triples, words = text.name_counts(pa.concat_arrays(columns))
        parts += [text.tfidf(triples, least_weight=1), _WORD_WEIGHT * text.tfidf(words, least_weight=1)]
    rows = unit_rows(sparse.hstack(parts, "csr"))
    return [rows] if len(sides) == 1 else [rows[: len(first.ids)], rows[len(first.ids) :]]
