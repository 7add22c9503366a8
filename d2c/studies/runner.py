"""Brings a study's trials to an end. One that fails does not stop the others."""

from collections.abc import Callable, Iterator, Sequence

from tqdm import tqdm

from d2c.engines import Engine
from d2c.errors import UserError
from d2c.studies.measure import time_single_images
from d2c.studies.study import Study, Trial
from d2c.studies.trial import Work
from d2c.studies.workers import Outcome


def unfinished(study: Study, trials: Sequence[Trial]) -> tuple[list[Trial], list[Trial]]:
    """The rate trials that must come first, and the trials themselves."""
    left = [trial for trial in trials if not study.result(trial)]
    tuning = dict.fromkeys(tried for trial in left for tried in study.rate_trials(trial))
    return [tried for tried in tuning if not study.result(tried)], left


def run_trials(
    study: Study, trials: Sequence[Trial], engine: Engine, execute: Callable[[Sequence[Work]], Iterator[Outcome]]
) -> list[str]:
    """Returns a line for each failure."""
    phases, failures = unfinished(study, trials), []
    with tqdm(desc="runs", total=sum(map(len, phases)), unit="run", disable=None) as bar:

        def finish(trial: Trial, failure: str | None) -> None:
            if failure:
                failures.append(f"{trial.name}: {failure}")
            bar.write(f"failed {failures[-1]}" if failure else f"finished {trial.name}")
            bar.update()

        for phase in phases:
            works = []
            for trial in phase:
                try:
                    works.append(Work.plan(study, trial, engine))
                except UserError as error:
                    finish(trial, str(error))
            for work, failure in execute(works):
                finish(work.trial, failure)
    time_single_images(study, trials, engine)
    return failures
