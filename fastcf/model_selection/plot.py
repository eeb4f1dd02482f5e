"""Plotting a comparison: lines over a swept setting, or a dot for each model if no number was swept."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from fastcf.errors import check_choice, import_extra
from fastcf.io.writing import atomic
from fastcf.model_selection.compare import Result

Label = tuple[str, dict[str, Any]]  # a model's name, and its value of each swept setting

_PANEL_INCHES, _ROW_INCHES = 3.3, 0.3  # the least height of a panel, and of a row in a panel of dots
_LEGEND_LETTERS = 100  # that fit across the figure
_MOST_TICKS = 8
_LOG_SCALE_RATIO = 8  # the x axis is logarithmic if the largest value is at least this many times the smallest
_RANKING_PANELS = {"ndcg": "nDCG", "precision": "precision", "recall": "recall", "coverage": "coverage"}
_ERROR_PANELS = {"rmse": "RMSE (lower is better)", "mae": "MAE (lower is better)"}


def check_plot(path: str) -> str:
    """Return the image format of `path`, such as "png". Refuse an unknown format, or a missing Matplotlib."""
    import_extra("matplotlib", "plot")
    return check_choice("plot format", Path(path).suffix.lower(), (".png", ".svg", ".pdf"))[1:]


def plot(results: Sequence[Result], labels: Sequence[Label], path: str) -> None:
    """Draw `results` to the image file `path`, with a panel for each metric. `labels` has an entry for each result."""
    image_format = check_plot(path)

    suffix = results[0].deciding.removeprefix("ndcg")  # such as "@10", if there are several list lengths
    list_panels = {score + suffix: title + suffix for score, title in _RANKING_PANELS.items()}
    panels = _ERROR_PANELS if "rmse" in results[0].scores else list_panels
    numeric = (name for _, varied in labels for name, value in varied.items() if type(value) in (int, float))
    swept = next(numeric, None)
    longest = max(len(describe(*label)) for label in labels)
    # The figure grows with the number and the length of the labels, so that none of them overlap.
    height = _PANEL_INCHES if swept else max(_PANEL_INCHES, _ROW_INCHES * len(labels) + 0.8)
    figure = Figure(figsize=(9 if swept else 8 + longest / 12, height * len(panels) / 2 + 0.4), layout="constrained")
    grid = figure.subplots(len(panels) // 2, 2, sharey=not swept)
    for axes, (score, title) in zip(grid.flat, panels.items(), strict=True):
        axes.set_title(title)
        axes.grid(alpha=0.25)
        values = [result.scores[score] for result in results]
        if swept:
            _draw_lines(axes, swept, values, labels)
        else:
            _draw_dots(axes, values, labels, ["grey" if result.is_baseline else "C0" for result in results])
    if swept:
        lines, names = figure.axes[0].get_legend_handles_labels()
        columns = max(min(_LEGEND_LETTERS // (max(map(len, names)) + 8), 4), 1)
        figure.set_figheight(figure.get_figheight() + 0.22 * len(names) / columns)
        figure.legend(lines, names, loc="outside lower center", ncols=columns, frameon=False)
    with atomic(path) as file:
        figure.savefig(file, format=image_format, dpi=110)


def describe(name: str, varied: dict[str, Any]) -> str:
    """Return a label as text, such as "item-knn k=20"."""
    return " ".join([name, *(f"{setting}={value}" for setting, value in varied.items())])


def _draw_dots(axes: Any, values: list[float], labels: Sequence[Label], colours: list[str]) -> None:
    """Draw each model's score as a dot on its own row, with the first model at the top."""
    rows = range(len(values))
    axes.scatter(values, rows, c=colours, zorder=2)
    axes.set_yticks(rows, [describe(*label) for label in labels], parse_math=False)
    for row, value in enumerate(values):
        axes.annotate(f"{value:.3f}", (value, row), (6, 0), textcoords="offset points", va="center")
    span = max(values) - min(values) or 1
    axes.set_xlim(min(values) - 0.05 * span, max(values) + 0.2 * span)  # room for the number beside the last dot
    axes.locator_params(axis="x", nbins=4)
    axes.set_ylim(len(values) - 0.5, -0.5)


def _draw_lines(axes: Any, swept: str, values: list[float], labels: Sequence[Label]) -> None:
    """Draw each model's score against the setting `swept`. A model without that setting gets a flat dashed line."""
    series: dict[str, list[tuple[Any, float]]] = {}
    for value, (name, varied) in zip(values, labels, strict=True):
        others = {setting: given for setting, given in varied.items() if setting != swept}
        series.setdefault(describe(name, others), []).append((varied.get(swept), value))
    for place, (name, points) in enumerate(series.items()):
        if any(step is None for step, _ in points):
            axes.axhline(points[0][1], linestyle="--", color=f"C{place}", label=name)
        else:
            axes.plot(*zip(*sorted(points), strict=True), "o-", color=f"C{place}", label=name)
    steps = sorted({step for points in series.values() for step, _ in points if step is not None})
    if steps[0] > 0 and steps[-1] >= _LOG_SCALE_RATIO * steps[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    places = np.log(steps) if axes.get_xscale() == "log" else np.array(steps)
    ticks = [0]
    for at, place in enumerate(places):  # a value that is close to the last labelled one gets no label
        if place - places[ticks[-1]] > (places[-1] - places[0]) / _MOST_TICKS:
            ticks.append(at)
    axes.set_xticks([steps[at] for at in ticks], [f"{steps[at]:g}" for at in ticks])
    axes.set_xlabel(swept)
