"""Results: a table on a terminal, the whole CSV in a pipe, or the file that -o names."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fastcf.cli.messages import clear_progress, note
from fastcf.data.summary import counted

if TYPE_CHECKING:
    import pyarrow as pa

    from fastcf.data.ids import Ids
    from fastcf.data.ranking import Ranking

_MOST_ROWS = 200  # on a terminal, even of lists that were asked for by name
_LINES_PER_HEADING = 4


def check_output(output: str | None, *inputs: str | None) -> None:
    """Refuse a bad -o before the work starts."""
    from fastcf.io.safe_writing import check_destination
    from fastcf.io.writer import table_format

    if output is not None and output != "-":
        check_destination(output, inputs)
        table_format(output)


def on_terminal(output: str | None) -> bool:
    return output in (None, "-") and sys.stdout.isatty()


def show_ranking(ranking: Ranking, output: str | None, detail: Callable[[int], Ranking] | None = None) -> None:
    """Send lists to `output`. For a terminal, `detail(n)` may give the first n lists with more columns."""
    if not on_terminal(output):
        return show_rows(ranking.batches(), len(ranking), output)
    from fastcf.cli.tables import print_table

    lengths = ranking.lengths()
    room = _screenful() if ranking.queries is not None and len(lengths) == len(ranking.queries) else _MOST_ROWS
    count = max(int((lengths + _LINES_PER_HEADING * (lengths > 0)).cumsum().searchsorted(room, "right")), 1)
    count = max(count, int((lengths > 0).argmax()) + 1) if lengths.any() else 0
    first, shown = detail(count) if detail and count else ranking, 0
    for at in lengths[:count].nonzero()[0].tolist():
        columns = next(first.lists(at, at + 1).batches())[:_MOST_ROWS].to_pydict()
        title = ""
        if ranking.queries is not None:
            name = ranking.names[0]
            label = columns.pop(f"{name}_label", [None])[0]
            title = f"{name} {columns.pop(name)[0]}{f': {label}' if label else ''}"
        print_table(columns, title)
        shown += len(columns["score"])
    return _note_the_rest(shown, len(ranking))


def show_rows(batches: Iterable[pa.RecordBatch], total: int, output: str | None) -> None:
    """Send `total` rows, in one or more batches, to `output`."""
    from fastcf.io.writer import describe_guarded, write

    if on_terminal(output):
        from fastcf.cli.tables import print_table

        first = next(iter(batches))[: _screenful() - _LINES_PER_HEADING]
        print_table(first.to_pydict())
        return _note_the_rest(first.num_rows, total)
    clear_progress()
    if output in (None, "-"):
        guarded = write(batches)
    else:
        guarded = write(_with_progress(batches, total), output)
        note(f"Wrote {counted(total, 'row')} to {output}.")
    if guarded:
        note(describe_guarded(guarded))
    return None


def show_columns(columns: Mapping[str, Sequence[Any]], title: str = "") -> None:
    """Print a small report, as a table whether or not anyone is watching."""
    from fastcf.cli.tables import print_table

    print_table(columns, title)


def note_namesakes(ids: Ids, *given: Sequence[str] | None) -> None:
    """Say where something typed is one id and also the label of another."""
    for key in dict.fromkeys(key for keys in given for key in keys or ()):
        for other in ids.namesakes(key):
            own = ids.name(int(ids.find(key)[0]))
            note(f"Took {key} as the id of {own}. For {ids.name(other)}, give its id, {ids.values[other]}.")


def note_short_lists(ranking: Ranking, wanted: int, why: str) -> None:
    """Say how many lists hold fewer than `wanted`, and `why`; nothing if all are full."""
    lengths = ranking.lengths()
    if short := int((lengths < wanted).sum()):
        empty = int((lengths == 0).sum())
        how = "empty" if empty == short else f"shorter than {wanted:,}" + (f" ({empty:,} empty)" if empty else "")
        which = "The list" if len(lengths) == 1 else f"{short:,} of {len(lengths):,} lists"
        note(f"{which} {'is' if short == 1 else 'are'} {how}: {why}.")


def _screenful() -> int:
    return max(shutil.get_terminal_size().lines - 4, 28)


def _note_the_rest(shown: int, total: int) -> None:
    if shown < total:  # even with --quiet: a cut table must not pass for the whole result
        print(f"\nShowing {shown:,} of {total:,} rows. For all of them, add -o FILE.csv or pipe the output.")


def _with_progress(batches: Iterable[pa.RecordBatch], total: int) -> Iterator[pa.RecordBatch]:
    from fastcf.runtime.progress import report

    done = 0
    for batch in batches:
        yield batch
        report("Writing", done := done + batch.num_rows, total)
