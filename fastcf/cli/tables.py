"""Drawing tables. Import this only to draw one: Rich takes a while to load."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fastcf.cli.messages import clear_progress, printable

_LONGEST_CELL = 200
_NARROWEST_TEXT = 8
_WIDEST = 1000  # in a pipe, nothing needs wrapping


def print_table(columns: Mapping[str, Sequence[Any]], title: str = "") -> None:
    """Print columns of numbers or text. Labels stand beside their ids; text wraps, and numbers stay whole."""
    clear_progress()
    console = Console(highlight=False, width=None if sys.stdout.isatty() else _WIDEST)
    names = [
        name
        for base in columns
        if not (base.endswith("_label") and base.removesuffix("_label") in columns)
        for name in (base, f"{base}_label")
        if name in columns
    ]
    headings = ["name" if name.endswith("_label") else printable(name) for name in names]
    cells = [_formatted(columns[name]) for name in names]
    widths = [max(map(cell_len, [heading, *column])) for heading, column in zip(headings, cells, strict=True)]
    texts = [at for at, name in enumerate(names) if any(isinstance(value, str) for value in columns[name])]
    least = sum(min(width, _NARROWEST_TEXT) if at in texts else width for at, width in enumerate(widths))
    if least + len(widths) - 1 > console.width and len(bases := [n for n in names if not n.endswith("_label")]) > 3:
        for part in (bases[1 : len(bases) // 2 + 1], bases[len(bases) // 2 + 1 :]):  # two tables, each with the ids
            print_table(
                {name: columns[name] for name in names if name.removesuffix("_label") in (bases[0], *part)}, title
            )
        return
    gap = 2 if sum(widths) + 2 * len(widths) <= console.width else 1
    for _ in range(sum(widths) + gap * (len(widths) - 1) - console.width if texts else 0):
        if widths[widest := max(texts, key=widths.__getitem__)] > _NARROWEST_TEXT:
            widths[widest] -= 1
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, gap - 1, 0, 0))
    for at, heading in enumerate(headings):
        table.add_column(Text(heading), justify="left" if at in texts else "right", width=widths[at], overflow="fold")
    for row in zip(*cells, strict=True):
        table.add_row(*map(Text, row))
    if title:
        console.print(Text(f"\n{printable(title)}", "bold"))
    console.print(table)


def _formatted(values: Sequence[Any]) -> list[str]:
    floats = [value for value in values if isinstance(value, float)]
    if all(value.is_integer() and abs(value) < 1e12 for value in floats) and max(floats, default=0) > 1:
        style = ",.0f"  # counts
    else:
        style = ".4f" if 1e-3 <= max(map(abs, floats), default=0) < 1e6 else ".3g"
    cells = ("" if v is None else format(v, style) if isinstance(v, float) else printable(v) for v in values)
    return [cell if len(cell) <= _LONGEST_CELL else f"{cell[:_LONGEST_CELL]}..." for cell in cells]
