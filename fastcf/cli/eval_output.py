"""What `fastcf eval` prints and writes."""

from __future__ import annotations

import json
import math
import sys
from typing import TYPE_CHECKING, Any

from fastcf.cli.messages import note
from fastcf.cli.model_options import note_alpha
from fastcf.cli.output import show_columns, show_rows

if TYPE_CHECKING:
    from fastcf.model_selection.compare import Result

Label = tuple[str, dict[str, Any]]  # a name, and the settings that tell it from its namesakes

_ERROR_COLUMNS = ("rmse", "mae")
_LIST_COLUMNS = ("precision", "recall", "mean_recall", "coverage", "popularity", "ndcg", "map", "mrr", "hit_rate")
_COUNT_NOTES = {
    "repeated_rows": "Left out test pairs that the models also trained on",
    "disliked_rows": "Left out test pairs that are dislikes, and so no hits",
    "unknown_rows": "Test rows whose user or item has no training rating, scored by a fallback",
}
_LIST_NOTES = {
    "users_without_list": "tested users with no list, who score 0",
    "repeated_listed": "repeats within a list, taken out",
    "seen_listed": "listed items that the user has in training, taken out",
    "unknown_listed": "listed items with no training rating, kept",
}


def report(results: list[Result], labels: list[Label], cuts: dict[str, int], as_json: bool) -> None:
    """Print the scores at each of the `cuts`, and then say what they show."""
    from fastcf.model_selection.plot import describe

    names = [describe(*label) for label in labels]
    if as_json:
        rows = [_as_json(result, name) for result, (name, _) in zip(results, labels, strict=True)]
        print(json.dumps(rows, indent=2, default=repr))
    elif "rmse" in results[0].scores:
        _show_tables(results, names, list(_ERROR_COLUMNS), "")
    else:
        for suffix, n in cuts.items():
            _show_tables(results, names, [score + suffix for score in _LIST_COLUMNS], f"Top {n}" if suffix else "")
    sys.stdout.flush()
    _note_winner(results, names, next(iter(cuts.values())))
    _note_counts(results, names)
    note_alpha(results[0].model)


def write_users(results: list[Result], labels: list[Label], path: str) -> None:
    """Write a row for each model and tested user, and for each fold if there are several."""
    import pyarrow as pa

    from fastcf.model_selection.plot import describe

    tables = []
    for result, label in zip(results, labels, strict=True):
        table = pa.Table.from_pandas(result.per_user(), preserve_index=False).replace_schema_metadata()
        tables.append(table.add_column(0, "model", pa.repeat(describe(*label), len(table))))
    rows = pa.concat_tables(tables)
    show_rows(rows.to_batches(1 << 16), len(rows), path)


def _as_json(result: Result, name: str) -> dict[str, Any]:
    from fastcf.evaluation.evaluate import is_model

    return {
        "model": name,
        **{score: None if math.isnan(value) else value for score, value in result.scores.items()},
        "seconds": result.seconds,
        "baseline": result.is_baseline,
        "loses_to_baseline": result.loses,
        "best": result.is_best,
        "within_noise": result.within_noise,
        "settings": result.model.settings.get_params() if is_model(result.model) else {},
    }


def _show_tables(results: list[Result], names: list[str], shown: list[str], title: str) -> None:
    from fastcf.evaluation.user_scores import KNOWN

    columns: dict[str, list] = {"model": names}
    columns |= {score: [result.scores[score] for result in results] for score in shown}
    if (deciding := results[0].deciding) in shown:
        bounds = [(result.scores[f"{deciding}_low"], result.scores[f"{deciding}_high"]) for result in results]
        columns[f"{deciding} +-"] = [(high - low) / 2 for low, high in bounds]
        columns["standing"] = [_standing(result) for result in results]
    show_columns(columns, title)
    users, unknown = results[0].scores["users"], results[0].scores["unknown_users"]
    if 0 < unknown < users:
        known = {score: [result.scores[KNOWN + score] for result in results] for score in shown}
        show_columns({"model": names, **known}, f"Known users alone: {users - unknown:,.0f} of {users:,.0f}")


def _standing(result: Result) -> str:
    if result.is_best:
        return "best"
    return "within noise" if result.within_noise else "behind"


def _note_winner(results: list[Result], names: list[str], n: int) -> None:
    def named(mark: str) -> str:
        return ", ".join(name for name, result in zip(names, results, strict=True) if getattr(result, mark))

    deciding = results[0].deciding
    judged = "predicted ratings" if deciding == "rmse" else f"top-{n} lists"
    losing = f"Losing to the baseline, {named('is_baseline')}: {named('loses') or 'none'}."
    note(f"Best {judged}, by {deciding}: {named('is_best')}. {losing}")
    if close := named("within_noise"):
        note(f"Its lead over {close} is within noise (95%, paired over users).")
    elif len(results) > 1:
        note("Its lead is clear (95%, paired over users).")


def _note_counts(results: list[Result], names: list[str]) -> None:
    for count, text in _COUNT_NOTES.items():
        if rows := results[0].scores[count]:
            note(f"{text}: {rows:,.0f}.")
    for name, result in zip(names, results, strict=True):
        for count, text in _LIST_NOTES.items():
            if found := result.scores.get(count):
                note(f"{name}: {text}: {found:,.0f}.")
