"""`fastcf match`: for each row of a table, the most alike rows of another."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option
lazy import numpy as np
lazy import pyarrow as pa

from fastcf.cli.messages import note
from fastcf.cli.options import Output, RunOptions
from fastcf.cli.output import check_output, on_terminal, show_ranking, show_rows
from fastcf.errors import InputError, check_int
lazy from fastcf.data.arrays import to_arrow
lazy from fastcf.data.ids import label_columns
lazy from fastcf.data.ranking import Ranking
lazy from fastcf.io.records import read_records
lazy from fastcf.matching import check_min_score, describe_unmatched, match_records

_LISTS_PER_BATCH = 1 << 13


def match(
    running: RunOptions,
    left: Annotated[
        str, Argument(metavar="LEFT", show_default=False, help="A table, a .txt file of names, or a .npy of vectors.")
    ],
    right: Annotated[
        str | None,
        Argument(metavar="RIGHT", show_default=False, help="The rows to choose among. Left out, it is LEFT itself."),
    ] = None,
    on: Annotated[
        list[str] | None,
        Option(metavar="COL", help="A column to compare, or LEFT_COL=RIGHT_COL; repeatable. By default, the names."),
    ] = None,
    k: Annotated[int, Option("-k", metavar="N", help="The most matches for each row.")] = 10,
    min_score: Annotated[
        float | None, Option(metavar="X", help="Keep only scores above this. They run up to 1; try 0.8 for duplicates.")
    ] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="The files' encoding, if not UTF-8.")] = None,
    output: Output = None,
) -> None:
    """Match messy names, find near-duplicates, or find look-alikes by text or vectors.

    Examples:
      fastcf match data/shop/supplier.csv data/shop/products.csv --on article=name -k 1
      fastcf match data/items.csv --min-score 0.8
    """
    check_int("-k", k)
    threshold = check_min_score(min_score)
    check_output(output, left, right)
    if left == right == "-":
        raise InputError("only one of LEFT and RIGHT can be standard input")
    pairs = [name.split("=", 1) for names in on or () for name in names.split(",")]
    sides = [read_records(left, [pair[0] for pair in pairs], encoding)]
    if right is not None:
        sides.append(read_records(right, [pair[-1] for pair in pairs], encoding))
    for side in sides:
        note(side.summary)
    ranking = match_records(sides, k, threshold, running.jobs)
    if right is None:  # most rows have no duplicate, so those are only counted
        show_ranking(ranking, output)
    else:
        lists = ranking.lists(0, _LISTS_PER_BATCH) if on_terminal(output) else ranking
        show_rows(_with_unmatched_rows(lists), int(np.maximum(ranking.lengths(), 1).sum()), output)
    if unmatched := describe_unmatched(ranking, threshold):
        note(unmatched)


def _with_unmatched_rows(ranking: Ranking) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `ranking`, with one row for each empty list too. Its right side and its score are blank."""
    left, right = ranking.queries, ranking.candidates
    assert left is not None
    for start in range(0, len(ranking.indices), _LISTS_PER_BATCH):
        indices, scores = (each[start : start + _LISTS_PER_BATCH] for each in (ranking.indices, ranking.scores))
        is_shown = (indices >= 0) | (np.arange(indices.shape[1]) == 0)
        is_match = indices[is_shown] >= 0
        rows, matches = to_arrow(start + is_shown.nonzero()[0]), to_arrow(indices[is_shown], is_match)
        columns = {"left": left.values.take(rows), "right": right.values.take(matches)}
        columns["score"] = to_arrow(scores[is_shown], is_match)
        columns |= label_columns(left, "left", rows) | label_columns(right, "right", matches)
        yield pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
