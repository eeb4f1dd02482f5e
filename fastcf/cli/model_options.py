"""The options that choose a model, and building, fitting or loading that model."""

from collections.abc import Mapping, Sequence, Set
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

from typer import Option

from fastcf.cli.compile import second_core
from fastcf.cli.messages import note
from fastcf.cli.options import ReadingOptions, RunOptions, SetOption, flag_of, load_ratings, parse_settings, parse_value
from fastcf.errors import InputError, check_choice
lazy from fastcf.io import archive
lazy from fastcf.model_selection.defaults import default_name, with_default_trend
lazy from fastcf.model_selection.grid import TREND_SETTINGS, Variant, build_variants
lazy from fastcf.models import registry
lazy from fastcf.models.base import Recommender
lazy from fastcf.models.registry import MODELS, fit_with_sources, name_of

_MODEL_HELP = (
    "ease (the default), bpmf (the default for predicting), next-item, als, item-knn, user-knn, trending, popular or "
    "bias. With --source: cmf, ust, rmgm or cst."
)
_MODELS_FOR_SOURCE = {"source": "cmf, ust, rmgm or cst", "item_source": "cst"}
ModelName = Annotated[str | None, Option("--model", metavar="NAME", help=_MODEL_HELP)]
ModelNames = Annotated[
    list[str] | None, Option("--model", metavar="NAME", help=f"{_MODEL_HELP} Repeat it to compare several.")
]


def _option(*names: str, metavar: str, text: str) -> Any:
    """Declare an option in the "Model" panel of the help."""
    return Option(*names, metavar=metavar, help=text, rich_help_panel="Model")


@dataclass(frozen=True)
class ModelOptions:
    """The options that configure a model, apart from its name."""

    feedback: Annotated[
        str | None, _option(metavar="implicit|explicit", text="Rank items (implicit), or predict ratings (explicit).")
    ] = None
    metric: Annotated[
        str | None, _option(metavar="NAME", text="The similarity that a kNN model uses; see sim --help.")
    ] = None
    k: Annotated[
        str | None,
        _option("-k", metavar="N", text="How many neighbours ease or a kNN model uses. For a list's length, use -n."),
    ] = None
    source: Annotated[
        str | None,
        _option(
            metavar="FILE",
            text="Ratings from a second domain, such as books for a film model. "
            "The users must be the same, except with rmgm.",
        ),
    ] = None
    item_source: Annotated[
        str | None, _option(metavar="FILE", text="Other users' ratings of the same items, for cst to learn from too.")
    ] = None
    trend: Annotated[
        bool | None,
        _option(
            "--trend/--no-trend",
            metavar="",
            text="Favour items that are popular now. The default model tries it if the data has times.",
        ),
    ] = None
    settings: SetOption = None

    def given(self) -> dict[str, str]:
        """Return the model arguments from -k, --metric and --set. The values are still text, such as "5,10"."""
        flags = [f"{name}={text}" for name in ("k", "metric") if (text := getattr(self, name)) is not None]
        return parse_settings([*flags, *(self.settings or ())], str)

    def sources(self) -> dict[str, str]:
        """Return the files of the other domains that were given, under the keys "source" and "item_source"."""
        return {name: file for name in _MODELS_FOR_SOURCE if (file := getattr(self, name))}

    @property
    def is_default(self) -> bool:
        """Whether none of these options was given."""
        return replace(self, settings=self.settings or None) == ModelOptions()

    @property
    def has_trend_settings(self) -> bool:
        return not self.given().keys().isdisjoint(TREND_SETTINGS)

    def feedback_or(self, usual: str | None) -> str:
        """Return the kind of feedback, "implicit" or "explicit", that --feedback or --set gives.

        If neither gives one, return `usual`, or "implicit" if that is None.
        """
        return self.feedback or self.given().get("feedback") or usual or "implicit"

    def default_model(self, feedback: str | None = None) -> str:
        """Return the name of the model to use without --model. `feedback` applies if the options do not give one."""
        return default_name(self.feedback_or(feedback), self.given(), self.sources())


def build_models(
    names: Sequence[str], modelling: ModelOptions, running: RunOptions, feedback: str | None = None, trend: bool = False
) -> list[Variant]:
    """Return the unfitted models that the options ask for. A list of values, such as -k 5,10, gives a model for each.

    `feedback` is the command's own default, which --feedback overrides. `trend` wraps each model in `Trending`.
    """
    _check_sources({name: MODELS[check_choice("model", name, MODELS)] for name in names}, modelling.sources().keys())
    grid = {
        name: [_parse_argument(name, text) for text in texts.split(",")] for name, texts in modelling.given().items()
    }
    feedback = modelling.feedback or feedback
    return build_variants(names, grid, feedback=feedback, trend=trend, n_jobs=running.jobs, random_state=running.seed)


def _check_sources(kinds: Mapping[str, type[Recommender]], given: Set[str]) -> None:
    """Check the chosen models against --source and --item-source, which give ratings from another domain.

    Raise an error if no model can use a file that was given, or if a transfer model has no file to learn from.
    """
    for source in given:
        if not any(source in kind.source_names for kind in kinds.values()):
            raise InputError(
                f"{next(iter(kinds))} cannot learn from `{source}`; use --model {_MODELS_FOR_SOURCE[source]}"
            )
    for name, kind in kinds.items():
        if kind.source_names and given.isdisjoint(kind.source_names):
            flags = " or ".join(f"`{source}` FILE" for source in kind.source_names)
            raise InputError(f"{name} learns from a second domain; give its ratings with {flags}")


def single_model(variants: Sequence[Variant]) -> Recommender:
    """Return the only model in `variants`, the result of `build_models`.

    Raise an error if a list of values, such as -k 5,10, made several models. Only `fastcf eval` takes such a list.
    """
    first, *others = variants
    if others:
        raise InputError(f"give one value for {next(iter(first.swept))}; only `fastcf eval` takes a list")
    return first.model


def _parse_argument(name: str, text: str) -> Any:
    """Convert the text of a model argument to a number or a bool, if it spells one.

    "none" becomes None only for `cg_steps`, where it asks for an exact solve. For other arguments, such as `center` and
    `discount`, it stays the string "none".
    """
    return None if (name, text.lower()) == ("cg_steps", "none") else parse_value(text.strip())


def load_sources(modelling: ModelOptions, reading: ReadingOptions) -> dict[str, Any]:
    """Read the files of --source and --item-source, and return their ratings as keyword arguments for `fit`.

    Another domain may have another rating scale, so the rating thresholds that were given for DATA are not applied.
    """
    dislike_below = "none" if reading.dislike_below == "none" else None
    reading = replace(
        reading.for_second_file(), drop_items=None, min_rating=None, dislike_below=dislike_below, unrated=None
    )
    return {name: load_ratings(file, reading) for name, file in modelling.sources().items()}


def load_if_saved_model(
    data: str | None, running: RunOptions, *fit_options: Any, name: object = None
) -> Recommender | None:
    """Load DATA if it is a saved model, and otherwise return None.

    A saved model is fitted already. So it is an error to give --model (`name`), or any option in the option groups
    `fit_options`.
    """
    if data is None or not archive.is_model(data):
        return None
    given = ["model"] if name else []
    for group in fit_options:
        given += [field.name for field in fields(group) if getattr(group, field.name) not in (field.default, [])]
    if given:
        raise InputError(f"{flag_of(given[0])} does not apply to a saved model; give it to `fastcf fit`")
    model = registry.load(data).set_params(n_jobs=running.jobs)
    note(f"{data}: {model}, fitted to {model.ratings.nnz:,} ratings.")
    return model


def fit_model(
    data: str | None,
    name: str | None,
    reading: ReadingOptions,
    modelling: ModelOptions,
    running: RunOptions,
    feedback: str | None = None,
) -> Recommender:
    """Read DATA, and return the named model, or the default model, fitted to it.

    `feedback` ("implicit" or "explicit") applies if --feedback was not given. --trend wraps the model in `Trending`,
    which favours items that are popular now. Without that flag, only the default model may be wrapped.
    """
    may_trend = modelling.trend is None and name is None
    trend = bool(modelling.trend) or (may_trend and modelling.has_trend_settings)
    model = single_model(build_models([name or modelling.default_model(feedback)], modelling, running, feedback, trend))
    with second_core("default") if name_of(model).startswith(default_name("implicit")) else nullcontext():
        ratings = load_ratings(data, reading)
        if may_trend:
            model = with_default_trend(model, ratings)
        fit_with_sources(model, ratings, **load_sources(modelling, reading))
    if choices := " ".join(model.settings.notes):  # reading has described the item table already
        note(choices)
    if reading.items and not model.uses_features:
        note("This model takes labels and rules from the item table, and does not learn from it; ease and bpmf do.")
    note_alpha(model)
    return model


def note_alpha(model: Recommender) -> None:
    """Print the weight `alpha_` that a UST transfer model gave to similarities from the --source ratings.

    Print nothing for other models.
    """
    if (alpha := getattr(model, "alpha_", None)) is not None:
        note(f"UST gives the source's similarity the weight alpha = {alpha:.3f}.")
