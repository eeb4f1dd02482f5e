"""Making models from names and lists of settings, as the command line gives them."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from fastcf.errors import check_choice
from fastcf.kernels.similarity.metrics import METRICS
from fastcf.models.base import Recommender
from fastcf.models.baselines import Popular
from fastcf.models.params import parameters_of
from fastcf.models.registry import MODELS
from fastcf.models.trending.model import Trending

_OF_METRICS = {setting for metric in METRICS.values() for setting in metric.settings}


class Variant(NamedTuple):
    """A model to fit, with the swept settings that tell it from others of its kind."""

    model: Recommender
    swept: dict[str, Any]


def variants(names: Sequence[str], lists: Mapping[str, Sequence[Any]], **usual: Any) -> list[Variant]:
    """Each named model, checked, at every combination of the listed values that it takes.

    A listed setting must suit at least one of the models. A `usual` one goes to those that take it.
    """
    kinds = {name: MODELS[check_choice("model", name, MODELS)] for name in names}
    feedback = lists.get("feedback", [usual.get("feedback")])[0]
    taken = {kind: arguments_of(kind, lists.get("metric", ()), feedback or kind.feedback) for kind in kinds.values()}
    for setting in lists:
        check_choice(f"{' or '.join(kinds)} argument", setting, dict.fromkeys(sum(taken.values(), [])))
    found = []
    for kind, arguments in taken.items():
        own = [setting for setting in lists if setting in arguments]
        for values in product(*(lists[setting] for setting in own)):
            chosen = dict(zip(own, values, strict=True))
            model = kind(**{name: value for name, value in (usual | chosen).items() if name in arguments})
            model.check()
            found.append(Variant(model, {name: value for name, value in chosen.items() if len(lists[name]) > 1}))
    return found


def with_trend(variant: Variant, lists: Mapping[str, Sequence[Any]]) -> list[Variant]:
    """A variant under the trend, checked, at every combination of the trend's listed settings."""
    if isinstance(variant.model, Trending):
        return [variant]
    found = []
    for values in product(*lists.values()):
        chosen = dict(zip(lists, values, strict=True))
        model = Trending(variant.model, **chosen, n_jobs=variant.model.n_jobs)
        model.check()
        found.append(Variant(model, variant.swept | {name: chosen[name] for name in lists if len(lists[name]) > 1}))
    return found


def with_and_without_trend(asked: Sequence[Variant]) -> list[Variant]:
    """Each ranking model, and then the same under the trend. For popularity, that is the baseline."""
    both: list[Variant] = []
    for each in asked:
        if isinstance(each.model, Trending) and (inner := each.model.model):  # a setting of the trend was given
            own = {name: value for name, value in each.swept.items() if name not in parameters_of(Trending)}
            both += [each] if any(other.model is inner for other in both) else [Variant(inner, own), each]
        elif each.model.feedback == "implicit" and not isinstance(each.model, Popular | Trending):
            both += [each, *with_trend(each, {})]
        else:
            both.append(each)
    return both


def arguments_of(kind: type[Recommender], metrics: Sequence[Any], feedback: str) -> list[str]:
    """A kNN model takes a setting such as `alpha` only for a metric that has it."""
    names = [name for name in parameters_of(kind) if name not in kind.unused_with(feedback)]
    wanted = {setting for metric in metrics if metric in METRICS for setting in METRICS[metric].settings}
    return [name for name in names if "metric" not in names or name not in _OF_METRICS - wanted]
