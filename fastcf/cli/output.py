"""Printing results: a table on a terminal, the whole CSV in a pipe, or the file that -o names."""

import math
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

lazy import pyarrow as pa
lazy from rich import box
lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from fastcf.cli.messages import clear_progress, note, printable
from fastcf.data.summary import counted
lazy from fastcf.data.ids import Ids
lazy from fastcf.data.ranking import Ranking
lazy from fastcf.io.writing import check_destination, describe_guarded, table_format, write
lazy from fastcf.runtime.progress import report

_MAX_TERMINAL_ROWS = 200  # the limit even for lists that were asked for by id
_MIN_SCREEN_LINES = 28
_RESERVED_LINES = 4  # of the screen, for the notes and the prompt
_LINES_PER_HEADING = 4  # a blank line, the title, the column names and a rule
_MAX_CELL_LENGTH = 200
_MIN_TEXT_WIDTH = 8  # a text column is never wrapped to fewer characters
_PIPE_WIDTH = 1000  # wide enough that nothing wraps when the output is not a terminal
_MAX_UNSPLIT_COLUMNS = 3  # a table with more columns is split in two if it does not fit


def check_output(output: str | None, *inputs: str | None) -> None:
    """Refuse an -o that cannot be written, has an unknown format or is one of the `inputs`, before the work starts."""
    if output is not None and output != "-":
        check_destination(output, inputs)
        table_format(output)


def on_terminal(output: str | None) -> bool:
    """Return whether the results go to a terminal, and not to a file or a pipe."""
    return output in (None, "-") and sys.stdout.isatty()


def show_ranking(ranking: Ranking, output: str | None, detail: Callable[[int], Ranking] | None = None) -> None:
    """Write the lists to `output`. A terminal gets a small table for each of the first lists.

    `detail(n)` returns the first n lists with extra columns, such as reasons. It is called only for a terminal.
    """
    if not on_terminal(output):
        return show_rows(ranking.batches(), len(ranking), output)
    count = _lists_that_fit(ranking)
    detailed = detail(count) if detail and count else ranking
    shown = 0
    for index in ranking.lengths()[:count].nonzero()[0].tolist():
        columns = next(detailed.lists(index, index + 1).batches())[:_MAX_TERMINAL_ROWS].to_pydict()
        title = ""
        if ranking.queries is not None:
            name = ranking.names[0]
            label = columns.pop(f"{name}_label", [None])[0]
            title = f"{name} {columns.pop(name)[0]}{f': {label}' if label else ''}"
        print_table(columns, title)
        shown += len(columns["score"])
    return _note_hidden_rows(shown, len(ranking))


def show_rows(batches: Iterable[pa.RecordBatch], total: int, output: str | None) -> None:
    """Write `batches`, which hold `total` rows, to `output`. A terminal gets only the first screenful."""
    if on_terminal(output):
        first = next(iter(batches))[: _screen_lines() - _LINES_PER_HEADING]
        print_table(first.to_pydict())
        return _note_hidden_rows(first.num_rows, total)
    clear_progress()
    if output in (None, "-"):
        escaped_cells = write(batches)
    else:
        escaped_cells = write(_with_progress(batches, total), output)
        note(f"Wrote {counted(total, 'row')} to {output}.")
    if escaped_cells:
        note(describe_guarded(escaped_cells))
    return None


def print_table(columns: Mapping[str, Sequence[Any]], title: str = "") -> None:
    """Print columns of numbers or text as a table, even if the output is a pipe.

    A column such as "item_label" is shown next to "item". To fit the terminal, text is wrapped and a very wide table
    is split in two. Numbers are never cut.
    """
    clear_progress()
    console = Console(highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    names = _labels_after_ids(columns)
    headings = ["name" if name.endswith("_label") else printable(name) for name in names]
    cells = [_format_column(columns[name]) for name in names]
    widths = [max(map(cell_len, [heading, *column])) for heading, column in zip(headings, cells, strict=True)]
    text_columns = [at for at, name in enumerate(names) if any(isinstance(value, str) for value in columns[name])]

    min_widths = [min(width, _MIN_TEXT_WIDTH) if at in text_columns else width for at, width in enumerate(widths)]
    is_too_wide = sum(min_widths) + len(widths) - 1 > console.width
    main_names = [name for name in names if not name.endswith("_label")]
    if is_too_wide and len(main_names) > _MAX_UNSPLIT_COLUMNS:
        middle = len(main_names) // 2 + 1
        for half in (main_names[1:middle], main_names[middle:]):
            kept = (main_names[0], *half)  # both halves start with the id column
            print_table({name: columns[name] for name in names if name.removesuffix("_label") in kept}, title)
        return

    gap = 2 if sum(widths) + 2 * len(widths) <= console.width else 1
    excess = sum(widths) + gap * (len(widths) - 1) - console.width
    for _ in range(excess if text_columns else 0):
        widest = max(text_columns, key=widths.__getitem__)
        widths[widest] = max(widths[widest] - 1, min_widths[widest])

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, gap - 1, 0, 0))
    for at, heading in enumerate(headings):
        is_text = at in text_columns
        table.add_column(Text(heading), justify="left" if is_text else "right", width=widths[at], overflow="fold")
    for row in zip(*cells, strict=True):
        table.add_row(*map(Text, row))
    if title:
        console.print(Text(f"\n{printable(title)}", "bold"))
    console.print(table)


def note_ambiguous_ids(ids: Ids, *given: Sequence[str] | None) -> None:
    """Print a note for each typed key that is the id of one user or item and also the label of another."""
    for key in dict.fromkeys(key for keys in given for key in keys or ()):
        for other in ids.namesakes(key):
            own = ids.name(int(ids.find(key)[0]))
            note(f"Took {key} as the id of {own}. For {ids.name(other)}, give its id, {ids.values[other]}.")


def note_short_lists(ranking: Ranking, wanted: int, why: str) -> None:
    """Print how many lists have fewer than `wanted` entries, and `why`. Print nothing if all lists are full."""
    lengths = ranking.lengths()
    if short := int((lengths < wanted).sum()):
        empty = int((lengths == 0).sum())
        how = "empty" if empty == short else f"shorter than {wanted:,}" + (f" ({empty:,} empty)" if empty else "")
        which = "The list" if len(lengths) == 1 else f"{short:,} of {len(lengths):,} lists"
        note(f"{which} {'is' if short == 1 else 'are'} {how}: {why}.")


def _screen_lines() -> int:
    return max(shutil.get_terminal_size().lines - _RESERVED_LINES, _MIN_SCREEN_LINES)


def _lists_that_fit(ranking: Ranking) -> int:
    """Return how many of the first lists to show on a terminal. That includes the first list that is not empty."""
    lengths = ranking.lengths()
    if not lengths.any():
        return 0
    is_for_everyone = ranking.queries is not None and len(lengths) == len(ranking.queries)
    room = _screen_lines() if is_for_everyone else _MAX_TERMINAL_ROWS
    lines = lengths + _LINES_PER_HEADING * (lengths > 0)
    fitting = int(lines.cumsum().searchsorted(room, "right"))
    return max(fitting, int((lengths > 0).argmax()) + 1)


def _labels_after_ids(columns: Mapping[str, object]) -> list[str]:
    """Return the column names in their order, but with a column such as "item_label" directly after "item"."""
    names = []
    for name in columns:
        is_label = name.endswith("_label") and name.removesuffix("_label") in columns
        if not is_label:
            names += [each for each in (name, f"{name}_label") if each in columns]
    return names


def _format_column(values: Sequence[Any]) -> list[str]:
    """Return the cells of one column as safe text. All floats in the column get the same format."""
    values = [None if isinstance(value, float) and math.isnan(value) else value for value in values]
    floats = [value for value in values if isinstance(value, float)]
    are_counts = all(value.is_integer() and abs(value) < 1e12 for value in floats) and max(floats, default=0) > 1
    suits_fixed_point = 1e-3 <= max(map(abs, floats), default=0) < 1e6
    style = ",.0f" if are_counts else ".4f" if suits_fixed_point else ".3g"
    cells = ("" if v is None else format(v, style) if isinstance(v, float) else printable(v) for v in values)
    return [cell if len(cell) <= _MAX_CELL_LENGTH else f"{cell[:_MAX_CELL_LENGTH]}..." for cell in cells]


def _note_hidden_rows(shown: int, total: int) -> None:
    if shown < total:  # printed even with --quiet, so that a cut table is not mistaken for the whole result
        print(f"\nShowing {shown:,} of {total:,} rows. For all of them, add -o FILE.csv or pipe the output.")


def _with_progress(batches: Iterable[pa.RecordBatch], total: int) -> Iterator[pa.RecordBatch]:
    done = 0
    for batch in batches:
        yield batch
        report("Writing", done := done + batch.num_rows, total)
