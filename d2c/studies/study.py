"""A folder of experiments: which runs it needs, and the results that it already has."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from d2c.errors import UserError, look_up
from d2c.files import write_stored
from d2c.studies.catalog import FIGURES, ITO_RATES, TABLES, Arm, Figure, Table, arms_of
from python_layers.common import read_stored

Result = dict[str, Any]
ON = "on"  # the one dataset that stands in for all of the papers'


@dataclass(frozen=True)
class Trial:
    """One training run. With a rate it is a short run that helps to choose its trunk's."""

    key: str  # of the dataset
    arm: Arm
    split: str
    seed: int
    rate: float | None = None

    @property
    def name(self) -> str:
        prefix = "" if self.key == ON else f"{self.key}-"
        return f"{prefix}{self.arm.name}-{self.split}-" + (f"rate{self.rate:g}" if self.rate else f"seed{self.seed}")


@dataclass(frozen=True)
class Budget:
    """Overrides of the recipes, for every run alike."""

    max_iter: int | None = None
    batch_size: int | None = None


class Study:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        stored = read_stored(folder, "study.json") if (folder / "study.json").exists() else {}
        self.datasets: dict[str, dict[str, Any]] = stored.get("datasets", {})
        self.budget = Budget(**stored.get("budget", {}))
        self.paths: dict[str, Path] = {}  # of the datasets at hand now

    def adopt(self, datasets: dict[str, dict[str, Any]], budget: Budget) -> None:
        """Results that would not be comparable never share a folder."""
        if any(self.folder.glob("results/*.json")):
            if budget != self.budget:
                raise UserError(f"{self.folder} holds results for {self.budget}, not {budget}; use a new --out")
            for key, about in datasets.items():
                before = self.datasets.get(key, about)
                if (key == ON) != (ON in self.datasets) or before["fingerprint"] != about["fingerprint"]:
                    raise UserError(f"{self.folder} holds results for other data than {about['name']}; use a new --out")
            datasets = self.datasets | datasets
        self.datasets, self.budget = datasets, budget

    def save(self) -> None:
        write_stored(self.folder / "study.json", {"datasets": self.datasets, "budget": asdict(self.budget)})

    def key_of(self, role: str | None) -> str | None:
        return ON if ON in self.datasets else role if role in self.datasets else None

    def exhibits(self, names: list[str] | None = None) -> dict[str, Table | Figure]:
        every: dict[str, Table | Figure] = {**TABLES, **FIGURES}
        if names:
            return {name: look_up(every, name, "table or figure") for name in names}
        return {name: exhibit for name, exhibit in every.items() if not (exhibit.twin and ON in self.datasets)}

    def splits(self, key: str, arm: Arm) -> list[str]:
        return list(self.datasets[key]["splits"][: 1 if arm.validated else None])

    def trials(self, names: list[str] | None, seeds: list[int]) -> list[Trial]:
        """Each once, however many tables share it; one seed of everything comes before the next."""
        wanted = [(self.key_of(one.role), arm) for one in self.exhibits(names).values() for arm in arms_of(one)]
        trials = (
            Trial(key, arm, split, seed)
            for seed in seeds
            for key, arm in wanted
            if key and (self.datasets[key]["has_gender"] or not (arm.net.startswith("gender") or arm.net == "dmtl"))
            for split in self.splits(key, arm)
        )
        return list(dict.fromkeys(trials))

    def rate_trials(self, trial: Trial) -> list[Trial]:
        if trial.arm.trunk is None:
            return []
        arm = Arm("age_reg", trial.arm.trunk)
        return [Trial(trial.key, arm, self.splits(trial.key, arm)[0], 0, rate) for rate in ITO_RATES]

    def chosen_rate(self, trial: Trial) -> float | None:
        """The rate of least validation loss for the trial's trunk."""
        losses = {}
        for tried in self.rate_trials(trial):
            if (result := self.result(tried)) is None:
                raise UserError(f"{tried.name}, which chooses its rate, did not finish")
            losses[tried.rate] = math.inf if result["validation_loss"] is None else result["validation_loss"]
        return min(losses, key=losses.__getitem__, default=None)

    def result_path(self, trial: Trial) -> Path:
        return self.folder / "results" / f"{trial.name}.json"

    def run_folder(self, trial: Trial) -> Path:
        return self.folder / "runs" / trial.name

    def result(self, trial: Trial) -> Result | None:
        return read_stored(self.result_path(trial)) if self.result_path(trial).exists() else None

    def results(self, role: str | None, arm: Arm) -> dict[int, list[Result]]:
        """By seed and then split, for the seeds that have every split."""
        if (key := self.key_of(role)) is None:
            return {}
        seeds = sorted({int(path.stem.rpartition("seed")[2]) for path in self.folder.glob("results/*-seed*.json")})
        found = {seed: [self.result(Trial(key, arm, split, seed)) for split in self.splits(key, arm)] for seed in seeds}
        return {seed: list(filter(None, results)) for seed, results in found.items() if all(results)}

    def timing_path(self, key: str, arm: Arm) -> Path:
        return self.folder / "results" / f"time-{key}-{arm.name}.json"
