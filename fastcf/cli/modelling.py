"""The model options, and getting from them to a fitted model."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Option

from fastcf.cli.loading import load
from fastcf.cli.messages import note
from fastcf.cli.options import Reading, Running, Settings, parse_settings, parse_value
from fastcf.errors import InputError, choice

if TYPE_CHECKING:
    from fastcf.data.ratings import Ratings
    from fastcf.models.base import Recommender

MODEL_NAMES = "item-knn, user-knn, als, popular, bias; or, with --source, cmf or ust."
ModelName = Annotated[str | None, Option("--model", metavar="NAME", help=MODEL_NAMES, rich_help_panel="Model")]


def _option(*names: str, metavar: str, text: str) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel="Model")


@dataclass(frozen=True)
class Modelling:
    feedback: Annotated[
        str | None, _option(metavar="implicit|explicit", text="Rank from who had what, or predict rating values.")
    ] = None
    metric: Annotated[str | None, _option(metavar="NAME", text="A kNN model's similarity; see sim --help.")] = None
    k: Annotated[str | None, _option("-k", metavar="N", text="A kNN model's neighbours.")] = None
    source: Annotated[
        str | None, _option(metavar="FILE", text="The same users' ratings in another domain, to learn from too.")
    ] = None
    settings: Settings = None


class Variant(NamedTuple):
    """A model to fit, with the swept settings that tell it from others of its name."""

    name: str
    swept: dict[str, Any]
    model: Recommender


def variants(names: list[str], modelling: Modelling, running: Running, feedback: str = "implicit") -> list[Variant]:
    """Each named model, at every combination of the listed values that it takes."""
    from fastcf.models.catalog import MODELS

    kinds = {name: MODELS[choice("model", name, MODELS)] for name in names}
    if modelling.source and not any(kind.transfers for kind in kinds.values()):
        raise InputError(f"{names[0]} cannot learn from --source; use --model cmf or ust")
    given = parse_settings(modelling.settings, str) | {"k": modelling.k, "metric": modelling.metric}
    lists = {
        name: [_value(name, text) for text in texts.split(",")] for name, texts in given.items() if texts is not None
    }
    taken = {name: kind().get_params() for name, kind in kinds.items()}
    for setting in lists:
        choice(f"{' or '.join(kinds)} argument", setting, {name: None for params in taken.values() for name in params})
    # A model that does only one of the two jobs decides it for all.
    only = [kind.feedbacks[0] for kind in kinds.values() if len(kind.feedbacks) == 1]
    feedback = modelling.feedback or (only[0] if only and feedback == "implicit" else feedback)
    found = []
    for name, kind in kinds.items():
        if kind.transfers and not modelling.source:
            raise InputError(f"{name} learns from a second domain; give its ratings with --source FILE")
        usual: dict[str, Any] = {"feedback": feedback, "n_jobs": running.jobs, "random_state": running.seed}
        own = [setting for setting in lists if setting in taken[name]]
        for values in product(*(lists[setting] for setting in own)):
            chosen = dict(zip(own, values, strict=True))
            model = kind(**{key: value for key, value in (usual | chosen).items() if key in taken[name]})
            model.check()
            found.append(Variant(name, {key: value for key, value in chosen.items() if len(lists[key]) > 1}, model))
    return found


def _value(name: str, text: str) -> Any:
    """`none` is a choice of its own for `center` and `discount`, and None, an exact solve, for `cg_steps`."""
    return None if (name, text.lower()) == ("cg_steps", "none") else parse_value(text.strip())


def load_source(modelling: Modelling, reading: Reading) -> Ratings | None:
    return load(modelling.source, replace(reading.unlabelled(), min_rating=None)) if modelling.source else None


def saved_model(data: str | None, running: Running, *unusable: Any) -> Recommender | None:
    """The model in DATA, if it is a saved one. Any of the `unusable` options is then an error."""
    from fastcf.models import archive, catalog

    if data is None or not archive.is_model(data):
        return None
    for group in unusable:
        if not hasattr(group, "__dataclass_fields__"):
            used = ["model"] if group else []
        else:
            used = [field.name for field in fields(group) if getattr(group, field.name) not in (field.default, [])]
        if used:
            flag = {"k": "-k", "settings": "--set"}.get(used[0], f"--{used[0].replace('_', '-')}")
            raise InputError(f"{flag} does not apply to a saved model; give it to `fastcf fit`")
    model = catalog.load(data).set_params(n_jobs=running.jobs)
    note(f"{data}: {model}, fitted to {model.ratings.nnz:,} ratings.")
    return model


def fit_model(
    data: str | None, name: str, reading: Reading, modelling: Modelling, running: Running, feedback: str = "implicit"
) -> Recommender:
    from fastcf.models.catalog import fitted

    first, *others = variants([name], modelling, running, feedback)
    if others:
        raise InputError(f"give one value for {next(iter(first.swept))}; only `fastcf eval` takes a list")
    model = fitted(first.model, load(data, reading), load_source(modelling, reading))
    note_alpha(model)
    return model


def note_alpha(model: Recommender) -> None:
    if (alpha := getattr(model, "alpha_", None)) is not None:
        note(f"UST gives the source's similarity the weight alpha = {alpha:.3f}.")
