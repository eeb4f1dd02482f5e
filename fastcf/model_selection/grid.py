"""Building models from names and lists of settings, such as `--model item-knn -k 5,10,20` gives."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from fastcf.errors import InputError, check_choice
from fastcf.kernels.similarity.metrics import METRICS
from fastcf.models.base import Recommender
from fastcf.models.baselines import Popular
from fastcf.models.params import parameters_of
from fastcf.models.registry import MODELS
from fastcf.models.trending.model import Trending

TREND_SETTINGS = ("half_life", "strength", "boost")  # the arguments that go to `Trending`, not to the model inside it
_SIMILARITY_SETTINGS = {setting for metric in METRICS.values() for setting in metric.settings}


class Variant(NamedTuple):
    """A model to fit, with its value of each swept setting (a setting that was given several values)."""

    model: Recommender
    swept: dict[str, Any]


def build_variants(
    names: Sequence[str], grid: Mapping[str, Sequence[Any]], *, feedback: str | None, trend: bool, **common: Any
) -> list[Variant]:
    """Return each named model at every combination of the values in `grid`, such as {"k": [5, 10]}.

    A model ignores the settings that it does not take, but each setting in `grid` must suit at least one model.
    `common` holds arguments such as `n_jobs`, for the models that take them. With `trend`, each model is wrapped in
    `Trending`.
    """
    classes = {name: MODELS[check_choice("model", name, MODELS)] for name in names}
    # If none was given, a model that supports only one kind of feedback decides it for all the models.
    required = (next(iter(kind.defaults)) for kind in classes.values() if len(kind.defaults) == 1)
    common["feedback"] = feedback or next(required, "implicit")
    trend_grid = {name: grid[name] for name in TREND_SETTINGS if name in grid}
    if "trending" not in names:
        grid = {name: values for name, values in grid.items() if name not in trend_grid}
    plain = _plain_variants(classes, grid, common)
    if trend:
        return [wrapped for variant in plain for wrapped in _trend_variants(variant, trend_grid)]
    if trend_grid and "trending" not in names:
        raise InputError(f"{next(iter(trend_grid))} has no effect without a trend; give --trend")
    return plain


def with_and_without_trend(variants: Sequence[Variant]) -> list[Variant]:
    """Return each ranking model twice: plain, and then wrapped in `Trending`.

    `Popular` is not wrapped, because that would repeat the baseline of a split by time.
    """
    both: list[Variant] = []
    for variant in variants:
        model = variant.model
        if isinstance(model, Trending) and (inner := model.model):  # wrapped already, since a trend setting was given
            if not any(other.model is inner for other in both):
                swept = {name: value for name, value in variant.swept.items() if name not in parameters_of(Trending)}
                both.append(Variant(inner, swept))
            both.append(variant)
        elif model.feedback == "implicit" and not isinstance(model, Popular | Trending):
            both += [variant, *_trend_variants(variant, {})]
        else:
            both.append(variant)
    return both


def arguments_of(kind: type[Recommender], metrics: Sequence[Any], feedback: str) -> list[str]:
    """Return the names of the arguments that a model class uses with this `feedback`.

    A kNN model uses a similarity setting, such as `alpha`, only if one of the `metrics` has that setting.
    """
    names = [name for name in parameters_of(kind) if name not in kind.unused_with(feedback)]
    if "metric" not in names:
        return names
    used = {setting for metric in metrics if metric in METRICS for setting in METRICS[metric].settings}
    return [name for name in names if name in used or name not in _SIMILARITY_SETTINGS]


def changed_settings(model: Recommender) -> dict[str, Any]:
    """Return the arguments of `model` that differ from their defaults, apart from `n_jobs` and `feedback`.

    For `Trending`, the result includes the arguments of the model inside it.
    """
    defaults = parameters_of(type(model))
    changed = {name: value for name, value in model.get_params(deep=False).items() if value != defaults[name]}
    inner = changed.pop("model", None)
    changed.pop("n_jobs", None)
    changed.pop("feedback", None)
    return (changed_settings(inner) if inner else {}) | changed


def _plain_variants(
    classes: Mapping[str, type[Recommender]], grid: Mapping[str, Sequence[Any]], common: dict[str, Any]
) -> list[Variant]:
    """Return a checked model of each class at every combination of the `grid` settings that the class takes."""
    feedback = grid.get("feedback", [common["feedback"]])[0]
    taken = {kind: arguments_of(kind, grid.get("metric", ()), feedback or kind.feedback) for kind in classes.values()}
    for setting in grid:
        check_choice(f"{' or '.join(classes)} argument", setting, dict.fromkeys(sum(taken.values(), [])))
    variants = []
    for kind, arguments in taken.items():
        for settings, swept in _combinations({name: values for name, values in grid.items() if name in arguments}):
            model = kind(**{name: value for name, value in (common | settings).items() if name in arguments})
            model.check()
            variants.append(Variant(model, swept))
    return variants


def _trend_variants(variant: Variant, grid: Mapping[str, Sequence[Any]]) -> list[Variant]:
    """Return `variant` wrapped in `Trending`, once for every combination of the trend settings in `grid`."""
    if isinstance(variant.model, Trending):
        return [variant]
    variants = []
    for settings, swept in _combinations(grid):
        model = Trending(variant.model, **settings, n_jobs=variant.model.n_jobs)
        model.check()
        variants.append(Variant(model, variant.swept | swept))
    return variants


def _combinations(grid: Mapping[str, Sequence[Any]]) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield each combination of values as two dicts: all the settings, and only those that have several values."""
    for values in product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        yield settings, {name: value for name, value in settings.items() if len(grid[name]) > 1}
