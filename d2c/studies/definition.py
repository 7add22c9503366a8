"""A study file: methods x settings x seeds, in TOML."""

import itertools
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from d2c.errors import UserError, look_up
from d2c.files import read_user_text
from d2c.nets.heads import HEADS
from d2c.spec.settings import flatten, format_value, merged, without_folders

LR_KEYS = {"lr", "solver.lr"}
_SYMBOLS = {"alpha": "\N{GREEK SMALL LETTER ALPHA}", "beta": "β", "missing_ages": "T"}


class MethodOptions(BaseModel):
    """What a method may say besides the fields of its spec."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    label: str | None = None
    baseline: str | None = None
    validation: bool = False  # score the first split's validation faces, and no test face
    missing_ages: Annotated[int, Field(ge=2)] | None = None
    tune_lr: tuple[Annotated[float, Field(gt=0)], ...] = ()  # short runs choose among these, on validation
    tune_share: Annotated[float, Field(gt=0, le=1)] = 0.2  # their length, as a share of the cap
    tune_on: str | None = None  # the method whose short runs choose; by default this one
    timed: bool = False  # measure the time to predict one face


class StudyFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    title: str | None = None
    data: str | None = None
    seeds: Annotated[int, Field(ge=1)] = 3
    baseline: str | None = None
    metric: Literal["mae", "gender_error"] = "mae"
    engine: Literal["caffe", "torch"] | None = None
    bf16: bool = False
    reuse: list[str] = []
    settings: dict[str, Any] = {}
    sweep: dict[str, Any] = {}
    methods: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]


@dataclass(frozen=True)
class Method:
    """One configuration, trained once for each split and seed."""

    name: str  # as in the names of its files
    label: str = field(compare=False)
    settings: Mapping[str, Any] = field(compare=False)  # fields of the spec
    options: MethodOptions = field(compare=False)
    family: str = field(compare=False)  # its entry in the file, which a sweep turns into several methods
    own_point: Mapping[str, Any] = field(compare=False)  # its values in its own sweep
    shared_point: Mapping[str, Any] = field(compare=False)  # and in the sweep of the whole study
    baseline: str = field(default="", compare=False)  # the name of the method that it is compared with
    pilot: Method | None = field(default=None, compare=False)  # whose short runs choose its lr

    def recipe(self) -> dict[str, Any]:
        """All that the file says of how it is trained."""
        options = self.options.model_dump(mode="json", exclude={"label", "baseline", "timed"})
        return without_folders(self.settings) | options

    def metric(self, name: str) -> str:
        """The name under which its results hold a metric."""
        return f"validation_{name}" if self.options.validation else name


@dataclass(frozen=True)
class Definition:
    title: str
    file: StudyFile
    folder: Path  # where its relative paths start
    methods: dict[str, Method]


def _checked[Model: BaseModel](model: type[Model], values: Mapping[str, Any], where: str = "") -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            known = ", ".join(model.model_fields)
            raise UserError(f"{key} is none of {known}. A field of the spec goes under [settings].") from error
        raise UserError(f"{where}{key}: {first['msg']}") from error


def changed_options(options: MethodOptions, changes: Mapping[str, Any]) -> MethodOptions:
    return _checked(MethodOptions, options.model_dump() | dict(changes))


def _points(sweep: Any) -> list[dict[str, Any]]:
    """Every combination of a sweep's values."""
    if not isinstance(sweep, Mapping):
        raise UserError("a sweep names its settings, as in sweep = { beta = [0, 0.5, 1] }")
    axes = flatten(sweep)
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise UserError(f"the sweep of {key} must be a list of values")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def short_key(key: str) -> str:
    name = key.rpartition(".")[2]
    return _SYMBOLS.get(name, name)


def _with_paths(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths start at the study file. TOML has no null, so "none" stands for it."""
    found: dict[str, Any] = {}
    for key, value in settings.items():
        if value == "none":
            found[key] = None
        elif key in ("weights", "pairs") or (key in ("net", "trunk") and str(value).endswith(".py")):
            found[key] = str(folder / str(value))
        else:
            found[key] = value
    return found


def _expand(family: str, entry: dict[str, Any], file: StudyFile, folder: Path) -> Iterator[Method]:
    entry = dict(entry)
    own_points = _points(entry.pop("sweep", {}))
    # Otherwise a row called CHL would hold the scores of the default net.
    named_net = {"net": family.lower()} if family.lower() in HEADS else {}
    for own_point, shared_point in itertools.product(own_points, _points(file.sweep)):
        point = shared_point | own_point
        settings = merged(named_net, file.settings, entry, point)
        if taken := [key for key in ("seed", "data") if key in settings]:
            raise UserError(f"a method cannot set {taken[0]}; `seeds` and `data` go at the top of the file")
        given = {key: settings.pop(key) for key in MethodOptions.model_fields if key in settings}
        options = _checked(MethodOptions, given, f"method {family}: ")
        name = "-".join([family, *(f"{key.rpartition('.')[2]}{format_value(value)}" for key, value in point.items())])
        values = (f"{short_key(key)} = {format_value(value)}" for key, value in point.items())
        label = ", ".join([options.label or family, *values])
        name = re.sub(r"[^\w.+-]+", "_", name)
        yield Method(name, label, _with_paths(settings, folder), options, family, own_point, shared_point)


def _counterpart(method: Method, family: str, methods: list[Method], what: str) -> Method:
    """The method of that family under the same shared settings; the first, if it has a sweep of its own."""
    look_up({one.family: one for one in methods}, family, what)
    return next(one for one in methods if one.family == family and one.shared_point == method.shared_point)


def _methods(file: StudyFile, folder: Path) -> dict[str, Method]:
    methods = [method for family, entry in file.methods.items() for method in _expand(family, entry, file, folder)]
    linked: dict[str, Method] = {}
    for method in methods:
        if method.name.casefold() in map(str.casefold, linked):
            raise UserError(f"two methods would both be stored as {method.name}")
        options = method.options
        baseline = _counterpart(method, options.baseline or file.baseline or methods[0].family, methods, "baseline")
        pilot = _counterpart(method, options.tune_on, methods, "tune_on") if options.tune_on else method
        if pilot.options.tune_lr and LR_KEYS & method.settings.keys():
            raise UserError(f"method {method.family} has both an lr and tune_lr")
        linked[method.name] = replace(method, baseline=baseline.name, pilot=pilot if pilot.options.tune_lr else None)
    return linked


def read_definition(path: Path) -> Definition:
    text, folder = read_user_text(path), path.absolute().parent
    try:
        file = _checked(StudyFile, tomllib.loads(text))
        return Definition(file.title or path.stem, file, folder, _methods(file, folder))
    except (UserError, tomllib.TOMLDecodeError) as error:
        raise UserError(f"{path}: {error}") from error
