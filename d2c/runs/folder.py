"""A run folder: every path in it, and its record."""

import shutil
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from d2c import stored
from d2c.caffe.prototxt import read_solver
from d2c.devices import Device
from d2c.engines import Engine, open_engine
from d2c.errors import UserError
from d2c.runs.curves import Curves
from d2c.runs.identity import Identity, settings_of
from d2c.runs.snapshots import Snapshots
from d2c.spec.fields import RunSpec

_BF16 = " bf16"
_SCORES = ("scores.json", "predictions.csv", "interval.json", "model_card.md", "cumulative_score.png", "on-*")


def engine_label(engine: Engine) -> str:
    """An engine with its precision: "caffe", "torch" or "torch bf16"."""
    return engine.name + _BF16 if engine.bf16 else engine.name


def parse_engine_label(label: str) -> tuple[str, bool]:
    return label.removesuffix(_BF16), label.endswith(_BF16)


@dataclass(frozen=True)
class RunRecord:
    """What run.json holds."""

    spec: dict[str, Any] | None = None  # None for a run of the user's own prototxts
    files: dict[str, str] = field(default_factory=dict)  # the digests of its identity
    prepared: bool = False  # its prototxts, lists and starting weights are all in place
    d2c: str = ""  # the version that began it
    start: str | None = None  # the name of its starting weights
    constant_mae: float | None = None  # of guessing the median training age
    home: str | None = None  # own prototxts only: where their relative paths start
    layers: str | None = None  # own prototxts only: where their Python layers are
    engines: dict[str, str] = field(default_factory=dict)  # a version for each label, the latest last
    snapshot: int = 0  # the latest iteration that was saved
    model: str | None = None  # once it has finished
    iterations: int | None = None  # likewise
    later_caps: list[int] = field(default_factory=list)  # to which it was continued
    earlier_models: list[int] = field(default_factory=list)  # the iterations of its models under earlier caps


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.record_file = self.path / "run.json"
        self.lock_file = self.path / ".lock"
        self.solver_file = self.path / "solver.prototxt"
        self.session_solver_file = self.path / ".session.prototxt"
        self.net_file = self.path / "train_val.prototxt"
        self.lists = self.path / "lists"
        self.start_weights = self.path / "start.caffemodel"
        self.curves_file = self.path / "curves.jsonl"
        self.plot_file = self.path / "curves.png"
        self.log_file = self.path / "engine.log"
        self.tensorboard = self.path / "tensorboard"
        self.snapshots = Snapshots(self.path / "snapshots")

    def is_run(self) -> bool:
        return self.record_file.is_file()

    @cached_property
    def record(self) -> RunRecord:
        if not self.is_run():
            raise UserError(f"{self.path} is not a run: it has no {self.record_file.name}")
        try:
            return RunRecord(**stored.read("run", self.record_file))
        except TypeError as error:
            raise UserError(f"{self.record_file} is damaged ({error})") from error

    def save(self, record: RunRecord) -> None:
        stored.write("run", self.record_file, asdict(record))
        self.record = record

    def update(self, **changes: Any) -> None:
        self.save(replace(self.record, **changes))

    @property
    def spec(self) -> RunSpec | None:
        return RunSpec.from_dict(self.record.spec) if self.record.spec else None

    @property
    def identity(self) -> Identity:
        settings = settings_of(spec) if (spec := self.spec) else {}
        if self.record.later_caps:
            settings["continued to"] = self.record.later_caps
        return Identity(settings, self.record.files)

    @property
    def data(self) -> Path | None:
        """Where its dataset was last seen."""
        return Path(self.record.spec["data"]) if self.record.spec else None

    @property
    def home(self) -> Path:
        return Path(self.record.home or self.path)

    @property
    def layer_folders(self) -> tuple[Path, ...]:
        return (self.path, Path(self.record.layers)) if self.record.layers else (self.path,)

    @property
    def last_engine(self) -> tuple[str | None, bool]:
        """The name of the engine that trained it last, and whether in bf16."""
        return parse_engine_label(list(self.record.engines)[-1]) if self.record.engines else (None, False)

    @property
    def cap(self) -> int:
        if self.record.later_caps:
            return self.record.later_caps[-1]
        return spec.schedule.max_iter if (spec := self.spec) else int(read_solver(self.solver_file).max_iter)

    def open_engine(self, name: str | None = None, device: Device | None = None, bf16: bool = False) -> Engine:
        """To go on training with. Unless one is named, it is the last one, in the same precision."""
        if name is None:
            name, was_bf16 = self.last_engine
            bf16 = bf16 or was_bf16
        own_solver = read_solver(self.solver_file) if self.record.home else None
        return open_engine(name, device, bf16, own_solver)

    def read_curves(self) -> Curves:
        return Curves(self.curves_file)

    def check_curves(self) -> None:
        """The schedule is derived from the curves, so a run cannot go on from a snapshot that they do not reach."""
        saved = self.record.snapshot
        if len(self.read_curves().steps) < saved and self.snapshots.model(saved).exists():
            raise UserError(
                f"{self.curves_file} is missing or ends before the snapshot at iteration {saved}. Put it back, "
                f"or start a new run from this one's weights: --weights {self.path}"
            )

    def move_scores(self, target: Path) -> None:
        """Take the final model's scores out of the way of a later model's."""
        for path in [path for pattern in _SCORES for path in self.path.glob(pattern)]:
            target.mkdir(exist_ok=True)
            if (target / path.name).is_dir():  # the same model, which was also the best under an earlier cap
                shutil.rmtree(target / path.name)
            path.replace(target / path.name)

    def has_begun(self) -> bool:
        has_curves = self.curves_file.exists() and self.curves_file.stat().st_size > 0
        return has_curves or bool(self.record.model or self.snapshots.iterations())

    def final_model(self) -> Path | None:
        """None until it has finished."""
        if self.record.model is None:
            return None
        model = self.path / self.record.model
        if not model.is_file():
            raise UserError(
                f"{self.path} has finished, but its model {self.record.model} is missing. "
                "Put it back, or train anew into another folder."
            )
        return model

    def best_model(self) -> Path | None:
        """The snapshot of least validation loss so far, if that is what this run keeps."""
        if not (spec := self.spec) or not spec.schedule.keep_best:
            return None
        best = self.read_curves().best_iteration()
        return self.snapshots.model(best) if best and self.snapshots.model(best).exists() else None
