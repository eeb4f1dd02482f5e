"""A picture of a comparison: lines over a swept setting, or else a dot for each model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastcf.errors import check_choice, import_extra
from fastcf.io.safe_writing import atomic
from fastcf.model_selection.compare import Result

_PANELS = {"ndcg": "nDCG", "precision": "precision", "recall": "recall", "coverage": "coverage"}
_ERROR_PANELS = {"rmse": "RMSE (lower is better)", "mae": "MAE (lower is better)"}


def check_plot(path: str) -> str:
    """The image format that `path` asks for, if it can be drawn."""
    import_extra("matplotlib", "plot")
    return check_choice("plot format", Path(path).suffix.lower(), (".png", ".svg", ".pdf"))[1:]


def plot(results: Sequence[Result], labels: Sequence[tuple[str, dict[str, Any]]], path: str) -> None:
    """Draw `results`. Each has a label: its model's name, and the settings that tell it from the others."""
    kind = check_plot(path)
    from matplotlib.figure import Figure

    suffix = results[0].deciding.removeprefix("ndcg")  # of several cut-offs, the one that decides
    list_panels = {score + suffix: title + suffix for score, title in _PANELS.items()}
    panels = _ERROR_PANELS if "rmse" in results[0].scores else list_panels
    numeric = (name for _, varied in labels for name, value in varied.items() if type(value) in (int, float))
    swept = next(numeric, None)
    figure = Figure(figsize=(9, 3.3 * len(panels) / 2 + 0.4), layout="constrained")
    for axes, (score, title) in zip(figure.subplots(len(panels) // 2, 2).flat, panels.items(), strict=True):
        axes.set_title(title)
        axes.grid(alpha=0.25)
        values = [result.scores[score] for result in results]
        if swept:
            _lines(axes, swept, values, labels)
        else:
            colours = ["grey" if result.is_baseline else "C0" for result in results]
            axes.scatter(values, range(len(values)), c=colours, zorder=2)
            axes.set_yticks(range(len(values)), [describe(*label) for label in labels], parse_math=False)
            for place, value in enumerate(values):
                axes.annotate(f"{value:.3f}", (value, place), (0, 5), textcoords="offset points", ha="center")
            axes.margins(x=0.1)
            axes.set_ylim(len(values) - 0.5, -0.5)
    if swept:
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    with atomic(path) as file:
        figure.savefig(file, format=kind, dpi=110)


def describe(name: str, varied: dict[str, Any]) -> str:
    return " ".join([name, *(f"{setting}={value}" for setting, value in varied.items())])


def _lines(axes: Any, swept: str, values: list[float], labels: Sequence[tuple[str, dict[str, Any]]]) -> None:
    series: dict[str, list[tuple[Any, float]]] = {}
    for value, (name, varied) in zip(values, labels, strict=True):
        others = {setting: given for setting, given in varied.items() if setting != swept}
        series.setdefault(describe(name, others), []).append((varied.get(swept), value))
    for place, (name, points) in enumerate(series.items()):
        if any(step is None for step, _ in points):  # a model without the setting
            axes.axhline(points[0][1], linestyle="--", color=f"C{place}", label=name)
        else:
            axes.plot(*zip(*sorted(points), strict=True), "o-", color=f"C{place}", label=name)
    steps = sorted({step for points in series.values() for step, _ in points if step is not None})
    if steps[0] > 0 and steps[-1] >= 8 * steps[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(steps, [f"{step:g}" for step in steps])
    axes.set_xlabel(swept)
