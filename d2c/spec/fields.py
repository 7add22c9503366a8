"""The spec of a run: every setting that decides its result. A new setting is one field here."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Gt, Interval, MultipleOf

from d2c.errors import UserError
from python_layers.augmentation import Augmentation
from python_layers.preprocess import InputSpec
from python_layers.stopping import Patience

Count = Annotated[int, Interval(ge=1, lt=2**31)]
Positive = Annotated[float, Gt(0)]
NotNegative = Annotated[float, Ge(0)]
Share = Annotated[float, Interval(ge=0, le=1)]
BelowOne = Annotated[float, Interval(ge=0, lt=1)]
LossSetting = bool | int | float | str


@dataclass(frozen=True)
class SolverSpec:
    type: Literal["SGD", "Nesterov", "Adam", "AdaGrad", "AdaDelta", "RMSProp"]
    lr: Positive
    batch_size: Annotated[Count, MultipleOf(2)]
    momentum: BelowOne
    weight_decay: NotNegative
    momentum2: BelowOne = 0.999  # Adam's
    clip_gradients: Positive | None = None


@dataclass(frozen=True)
class ScheduleSpec:
    policy: Literal["plateau", "steps", "poly", "fixed"]
    max_iter: Count  # the cap
    window: Count  # iterations between snapshots, validation passes and plateau tests
    curriculum: Share = 0  # of the cap, over which the pairs grow harder
    drops: tuple[Share, ...] = ()  # of the cap. steps: the lr drops there; plateau: there at the latest
    gamma: Positive = 0.1  # the factor of each drop
    power: Positive = 1  # of the poly policy
    patience: Count = Patience._field_defaults["patience"]
    tolerance: BelowOne = Patience._field_defaults["tolerance"]
    keep_best: bool = False  # the model is the snapshot of least validation loss, not the last

    def iteration_at(self, share: float) -> int:
        return int(round(share * self.max_iter, 6))  # in floats, 0.29 * 100 is just below 29

    @property
    def drop_iterations(self) -> list[int]:
        return [self.iteration_at(share) for share in self.drops]

    @property
    def plateau_rule(self) -> Patience:
        """Harder pairs raise the losses, so no plateau is judged until the curriculum has ended."""
        return Patience(self.window, self.iteration_at(self.curriculum), self.patience, self.tolerance)


@dataclass(frozen=True)
class DataFacts:
    """What a net needs to know of its faces. These are measured, not set."""

    fingerprint: str
    youngest: int
    oldest: int
    training_faces: int
    validation_faces: int
    has_gender: bool = True


@dataclass(frozen=True)
class RunSpec:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}

    net: str  # the name of a head, or the path of a file that defines one
    trunk: str  # likewise
    profile: Literal["paper", "small"]
    seed: Annotated[int, Interval(ge=0, lt=2**31)]
    data: str
    split: str
    whole: bool  # train on the validation faces too
    ages: tuple[int, int]  # the youngest and the oldest that the net's outputs span
    gaps: tuple[int, ...]  # the least age gap in a pair, at each stage of the curriculum
    pairs: str | None  # a folder of pair lists, instead of drawing them
    weights: str | None  # a run or a file to start from
    pretrained: str | None  # a model on the Hugging Face hub to start from, unless `weights` is set
    dropout: BelowOne
    loss: dict[str, LossSetting]  # the head's own settings
    input: InputSpec
    augmentation: Augmentation | None
    solver: SolverSpec
    schedule: ScheduleSpec
    facts: DataFacts

    def to_dict(self) -> dict[str, Any]:
        return dict(to_plain(self))

    @staticmethod
    def from_dict(values: Mapping[str, Any]) -> RunSpec:
        """Checks the type and the range of every field."""
        from pydantic import ValidationError

        try:
            spec: RunSpec = _validator().validate_python(values)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(str(part) for part in first["loc"][:2] if isinstance(part, str))
            if first["type"] == "multiple_of":
                raise UserError(f"a batch holds pairs, so {key} must be even, not {first['input']}") from error
            raise UserError(f"{key} cannot be {first['input']!r}: {first['msg']}") from error
        return spec


@cache
def _validator() -> Any:
    from pydantic import TypeAdapter  # slow to import, and predicting does without it

    return TypeAdapter(RunSpec)


def to_plain(value: Any) -> Any:
    """Dicts, lists and scalars, as JSON holds them."""
    if is_dataclass(value):
        return {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}
    if hasattr(value, "_asdict"):
        return to_plain(value._asdict())
    if isinstance(value, Mapping):
        return {name: to_plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    return value
