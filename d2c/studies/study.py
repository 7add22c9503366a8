"""A study's folder: its datasets, the trials that its methods need, and the results that it has."""

import glob
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from d2c import stored
from d2c.errors import UserError
from d2c.spec.settings import Settings, format_value
from d2c.studies.definition import LR_KEYS, Method, MethodOptions, changed_options
from d2c.studies.lr_search import best_lr, rates_to_try
from d2c.studies.results import TEST, TUNING, VALIDATION, Result
from d2c.studies.schedules import current_schedules

ON = "on"  # the key of a study's only dataset, which stands in for all of the papers'
PAPERS, OWN = "reproduce", "study"  # the commands that make each kind of study
_SEARCH_KEYS = ("tune_lr", "tune_share")  # a method's options that the command line can set for all
_WRITTEN = ("report.html", "report.md", "tables", "figures", "results", "runs", "slurm", "superseded")


@dataclass(frozen=True)
class Trial:
    """One training run. With an lr, it is a short run that helps to choose its method's."""

    key: str  # of the dataset
    method: Method
    split: str
    seed: int
    lr: float | None = None

    @property
    def name(self) -> str:
        prefix = "" if self.key == ON else f"{self.key}-"
        suffix = f"rate{self.lr:g}" if self.lr else f"seed{self.seed}"
        return f"{prefix}{self.method.name}-{self.split}-{suffix}"

    @property
    def purpose(self) -> str:
        if self.lr:
            return TUNING
        return VALIDATION if self.method.options.validation else TEST


def describe_settings(settings: Settings) -> str:
    return ", ".join(f"{key} = {format_value(value)}" for key, value in settings.items())


def _search(settings: Settings) -> dict[str, Any]:
    return {key: settings[key] for key in _SEARCH_KEYS if key in settings}


class Study:
    def __init__(self, folder: Path, kind: str = PAPERS) -> None:
        self.folder, self.kind = folder, kind
        self.file = folder / "study.json"
        record = stored.read("study", self.file) if self.file.exists() else {}
        if not record and (theirs := [name for name in _WRITTEN if (folder / name).exists()]):
            raise UserError(f"{folder} is no study, and its {theirs[0]} is not ours; choose another folder for --out")
        if record.get("kind", kind) != kind:
            raise UserError(f"{folder} was made by `d2c {record['kind']}`; choose another folder for --out")
        self.datasets: dict[str, dict[str, Any]] = record.get("datasets", {})
        self.settings: dict[str, Any] = record.get("settings", {})  # from the command line, for every run alike
        # By recipe and profile. A study keeps those that it began with, so that later seeds match the first.
        self.schedules: dict[str, Any] = record.get("schedules", {}) if record else current_schedules()
        self.exhibits: list[str] | None = record.get("exhibits", [])  # asked for so far; None if that is unknown
        self.methods: dict[str, Any] = record.get("methods", {})  # a study file's, as they were last trained
        self.seeds: dict[str, dict[str, int]] = record.get("seeds", {})  # as last asked for, by dataset and method
        self.paths: dict[str, Path] = {}  # of the datasets at hand now

    @property
    def spec_settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings.items() if key not in _SEARCH_KEYS}

    def adopt(self, datasets: dict[str, dict[str, Any]], settings: Settings) -> None:
        """Results on other faces never share a folder. Nor do the papers' results under other settings."""
        if taken := [key for key in ("net", "seed", "data") if key in settings]:
            raise UserError(f"{taken[0]} cannot be set for all of a study's runs")
        if changed_options(MethodOptions(), _search(settings)).tune_lr and LR_KEYS & settings.keys():
            raise UserError("set either an lr or tune_lr, not both")
        if self.result_paths(self.folder):
            if self.kind == PAPERS and settings != self.settings:
                before, now = (describe_settings(one) or "the recipes' settings" for one in (self.settings, settings))
                raise UserError(f"{self.folder} holds results for {before}, not {now}; use a new --out")
            for key, dataset in datasets.items():
                fingerprint = self.datasets.get(key, dataset)["fingerprint"]
                if (key == ON) != (ON in self.datasets) or fingerprint != dataset["fingerprint"]:
                    raise UserError(
                        f"{self.folder} holds results for other data than this {dataset['name']}; use a new --out"
                    )
            datasets = self.datasets | datasets
        self.datasets, self.settings = datasets, dict(settings)

    def adopt_methods(self, methods: Iterable[Method]) -> None:
        self.methods |= {method.name: method.recipe() for method in methods}

    def adopt_seeds(self, trials: Iterable[Trial]) -> None:
        for trial in sorted(trials, key=lambda trial: trial.seed):
            self.seeds.setdefault(trial.key, {})[trial.method.name] = trial.seed + 1

    def seeds_asked(self, key: str, method: Method) -> int:
        return self.seeds.get(key, {}).get(method.name, 0)

    def check_methods(self, methods: Iterable[Method]) -> None:
        """For a report without training: results must not appear under settings that they were not trained with."""
        for method in methods:
            if self.methods.get(method.name) != method.recipe() and self.stored_trials(ON, method):
                raise UserError(f"method {method.name} has changed since its runs; run the study without --report-only")

    def save(self) -> None:
        fields = ("kind", "datasets", "settings", "exhibits", "schedules", "methods", "seeds")
        stored.write("study", self.file, {field: getattr(self, field) for field in fields})

    def key_of(self, role: str | None) -> str | None:
        if ON in self.datasets:
            return ON
        return role if role in self.datasets else None

    def splits(self, key: str, method: Method) -> list[str]:
        if split := self.settings.get("split") or method.settings.get("split"):
            return [split]
        every: list[str] = self.datasets[key]["splits"]
        return every[:1] if method.options.validation else every

    def trials(self, wanted: Iterable[tuple[str, Method]], seeds: int) -> list[Trial]:
        """For methods with their datasets' keys. Each comes once, and one seed of everything before the next."""
        pairs = list(dict.fromkeys(wanted))
        return [
            Trial(key, method, split, seed)
            for seed in range(seeds)
            for key, method in pairs
            for split in self.splits(key, method)
        ]

    def tuning_trials(self, key: str, method: Method) -> list[Trial]:
        """The short runs that choose its lr, as far as they are known: a result at an edge calls for another."""
        pilot = method if "tune_lr" in self.settings else method.pilot
        if pilot is None or LR_KEYS & self.settings.keys():
            return []
        options = changed_options(pilot.options, _search(self.settings))
        trial = Trial(key, replace(pilot, options=options), self.splits(key, pilot)[0], 0)
        rates = rates_to_try(options.tune_lr, lambda lr: self.result(replace(trial, lr=lr)))
        return [replace(trial, lr=lr) for lr in rates]

    def tuning_results(self, key: str, method: Method) -> dict[float, Result]:
        trials = self.tuning_trials(key, method)
        return {trial.lr: result for trial in trials if trial.lr and (result := self.result(trial))}

    def chosen_lr(self, key: str, method: Method) -> float | None:
        """None until every short run has ended."""
        results = self.tuning_results(key, method)
        return best_lr(results) if results and len(results) == len(self.tuning_trials(key, method)) else None

    def run_folder(self, name: str) -> Path:
        return self.folder / "runs" / name

    def result_path(self, name: str) -> Path:
        return self.folder / "results" / f"{name}.json"

    def timing_path(self, key: str, method: Method) -> Path:
        return self.result_path(f"time-{key}-{method.name}")

    @staticmethod
    def result_paths(folder: Path) -> list[Path]:
        return sorted({*folder.glob("results/*-seed*.json"), *folder.glob("results/*-rate*.json")})

    @staticmethod
    def result_beside(run_folder: Path) -> Result | None:
        """The result of a run, if that belongs to a study."""
        runs = run_folder.resolve().parent
        path = runs.parent / "results" / f"{run_folder.resolve().name}.json"
        return Result.read(path) if runs.name == "runs" and path.is_file() else None

    def result(self, trial: Trial) -> Result | None:
        path = self.result_path(trial.name)
        return Result.read(path) if path.exists() else None

    def stored_trials(self, key: str, method: Method) -> list[Trial]:
        """Those that have a result, of whatever seed."""
        trials = []
        for split in self.splits(key, method):
            stem = Trial(key, method, split, 0).name.removesuffix("0")
            names = (path.stem.removeprefix(stem) for path in self.folder.glob(f"results/{glob.escape(stem)}*.json"))
            trials += [Trial(key, method, split, seed) for seed in sorted(map(int, filter(str.isdigit, names)))]
        return trials

    def results(self, key: str, method: Method) -> dict[int, list[Result]]:
        """By seed and then split, for the seeds that have every split."""
        by_seed: dict[int, list[Result]] = {}
        for trial in self.stored_trials(key, method):
            by_seed.setdefault(trial.seed, []).append(Result.read(self.result_path(trial.name)))
        return {seed: by_seed[seed] for seed in sorted(by_seed) if len(by_seed[seed]) == len(self.splits(key, method))}

    def seconds(self, key: str, method: Method) -> list[float]:
        """The time of one face in each round, if it has been measured."""
        path = self.timing_path(key, method)
        return stored.read("timing", path)["seconds"] if path.exists() else []

    def timed_apart(self, methods: Iterable[tuple[str, Method]]) -> bool:
        """Whether their stored times were taken on different occasions, and so perhaps on different machines."""
        paths = (self.timing_path(key, method) for key, method in methods)
        return len({stored.read("timing", path).get("taken") for path in paths if path.exists()}) > 1

    def engine_labels(self) -> list[str]:
        return sorted({label for path in self.result_paths(self.folder) for label in Result.read(path).engines})
