"""The first rows of a result, as text for a prompt and as HTML for a notebook."""

from collections.abc import Mapping, Sequence
from html import escape

_LONGEST_CELL = 100  # characters
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"  # or a notebook sets the text between two $ as mathematics


def text_table(title: str, columns: Mapping[str, Sequence[object]], has_more: bool) -> str:
    """Right-aligned columns under a title. Text is quoted, so that "23" and 23 differ."""
    padded = []
    for name, values in columns.items():
        cells = [name, *(f"{value:.4g}" if isinstance(value, float) else repr(value) for value in values)]
        width = max(map(len, cells))
        padded.append([cell.rjust(width) for cell in cells])
    lines = [title, *("  ".join(cells) for cells in zip(*padded, strict=True))]
    if has_more:
        lines.append("...")
    return "\n".join(lines)


def html_table(title: str, columns: Mapping[str, Sequence[object]], has_more: bool) -> str:
    """A table under a title, with every cell escaped and long ones cut."""
    rows = [_html_row("td", values) for values in zip(*columns.values(), strict=True)]
    if has_more:
        rows.append(_html_row("td", ["…"] * len(columns)))
    return (
        f'<div class="{_NO_FORMULAS}"><p>{escape(title)}</p><table>'
        f"<thead>{_html_row('th', list(columns))}</thead>"
        f"<tbody>{''.join(rows)}</tbody>"
        "</table></div>"
    )


def _html_row(tag: str, values: Sequence[object]) -> str:
    cells = "".join(f"<{tag}>{escape(_cell(value))}</{tag}>" for value in values)
    return f"<tr>{cells}</tr>"


def _cell(value: object) -> str:
    if value is None:
        return ""
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"
