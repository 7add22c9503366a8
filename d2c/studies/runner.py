"""Brings a study's trials to an end. One that fails does not stop the others."""

import sys
from collections.abc import Callable, Iterator, Sequence

from tqdm import tqdm

from d2c.errors import UserError
from d2c.studies.definition import Method
from d2c.studies.planner import Planner
from d2c.studies.progress import watching
from d2c.studies.results import TEST
from d2c.studies.study import Study, Trial
from d2c.studies.work import Work
from d2c.studies.workers import Outcome

Executor = Callable[[Sequence[Work]], Iterator[Outcome]]


def _not_held_back(trials: Sequence[Trial], no_test: bool) -> list[Trial]:
    return [trial for trial in trials if not (no_test and trial.purpose == TEST)]


def unfinished(study: Study, trials: Sequence[Trial], no_test: bool) -> tuple[list[Trial], list[Trial]]:
    """The short runs that must choose an lr first, and the trials themselves.

    `no_test` holds back the trials that would be scored on test faces, but not their short runs.
    """
    left = [trial for trial in trials if not study.result(trial)]
    tuning = dict.fromkeys(tried for trial in left for tried in study.tuning_trials(trial.key, trial.method))
    return [tried for tried in tuning if not study.result(tried)], _not_held_back(left, no_test)


def settle_stale(
    planner: Planner, trials: Sequence[Trial], reported: Sequence[tuple[str, Method]], retrain: bool
) -> None:
    """No result is reported for a run that would now come out otherwise, and none is replaced unasked."""
    if not (stale := planner.stale(trials, reported)):
        return
    if not retrain:
        trial, differences = next(iter(stale.items()))
        raise UserError(
            f"{planner.study.folder} holds {len(stale)} run(s) that are not what this command would train, such as "
            f"{trial.name} ({'; '.join(differences)}). Add --retrain to move them aside, or use a new --out."
        )
    print(f"Moved {len(stale)} stale run(s) to {planner.supersede(stale)}", file=sys.stderr)


class Runner:
    def __init__(self, planner: Planner, execute: Executor, bar: tqdm) -> None:
        self.planner, self.execute, self.bar = planner, execute, bar
        self.failures: list[str] = []

    def _finish(self, name: str, failure: str | None = None, how: str = "finished") -> None:
        if failure:
            self.failures.append(f"{name}: {failure}")
        self.bar.write(f"failed {name}: {failure}" if failure else f"{how} {name}")
        self.bar.update()

    def _reuse(self, works: list[Work]) -> list[Work]:
        """Returns those that are left."""
        reused = self.planner.reuse(works)
        for work in reused:
            self._finish(work.name, how="reused a stored result for")
        return [work for work in works if work not in reused]

    def run(self, trials: Sequence[Trial]) -> None:
        works = []
        for trial in trials:
            try:
                works.append(self.planner.work(trial))
            except UserError as error:
                self._finish(trial.name, str(error))
        works = self._reuse(works)
        # Methods that come to the same spec, such as a baseline and its value in a sweep, are trained once.
        distinct: dict[tuple[str, str], Work] = {}
        for work in works:
            distinct.setdefault((work.hash, work.purpose), work)
        with watching(works, self.bar):
            for work, failure in self.execute(list(distinct.values())):
                self._finish(work.name, failure)
        for work in self._reuse([work for work in works if work not in distinct.values()]):
            self._finish(work.name, f"it is the same run as {distinct[work.hash, work.purpose].name}")


def run_trials(
    planner: Planner,
    trials: Sequence[Trial],
    reported: Sequence[tuple[str, Method]],
    execute: Executor,
    retrain: bool = False,
    no_test: bool = False,
) -> list[str]:
    """Returns a line for each failure. `reported` has every method that the report may show, with its dataset."""
    study = planner.study
    planner.check(trials)
    settle_stale(planner, trials, reported, retrain)
    study.adopt_seeds(_not_held_back(trials, no_test))
    study.save()
    tuning, left = unfinished(study, trials, no_test)
    with tqdm(desc="runs", total=len(tuning) + len(left), unit="run", disable=None) as bar:
        runner = Runner(planner, execute, bar)
        tried: list[Trial] = []
        while tuning:
            runner.run(tuning)
            tried += tuning
            settle_stale(planner, trials, reported, retrain)  # another lr may have won
            tuning, left = unfinished(study, trials, no_test)
            tuning = [trial for trial in tuning if trial not in tried]  # one that failed waits for the next command
            bar.total = len(tried) + len(tuning) + len(left)
        runner.run(left)
    return runner.failures
