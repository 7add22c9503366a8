"""The losses of every iteration. The schedule and the best snapshot are derived from them alone."""

import json
import os
from pathlib import Path

from d2c.engines import Step, Validated
from d2c.errors import UserError
from d2c.files import replacing, write_file
from d2c.old_formats import upgrade_curve_point

Point = dict[str, float]
_TAIL_BYTES = 4096


def _line(event: Step | Validated) -> str:
    kind = {"lr": event.lr} if isinstance(event, Step) else {"validation": True}
    return json.dumps({"iteration": event.iteration, **kind, "outputs": event.outputs}) + "\n"


class Curves:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.steps: list[Step] = []
        self.validations: dict[int, Point] = {}
        # A crash may have cut the last line short.
        for line in self.path.read_text().split("\n")[:-1] if self.path.exists() else []:
            try:
                row = upgrade_curve_point(json.loads(line))
            except ValueError as error:
                raise UserError(f"{self.path} is damaged ({error})") from error
            if "lr" in row:
                self.steps.append(Step(row["iteration"], row["lr"], row["outputs"]))
            else:
                self.validations[row["iteration"]] = row["outputs"]

    def add(self, event: Step | Validated) -> None:
        if isinstance(event, Step):
            self.steps.append(event)
        else:
            self.validations[event.iteration] = event.outputs
        with self.path.open("a") as file:
            file.write(_line(event))

    def rewind(self, iteration: int) -> None:
        """Forget what came after the snapshot that training resumes from."""
        del self.steps[iteration:]
        self.validations = {at: point for at, point in self.validations.items() if at <= iteration}
        events: list[Step | Validated] = [
            *self.steps,
            *(Validated(*item) for item in self.validations.items()),
        ]
        write_file(self.path, "".join(map(_line, events)))

    def means(self, name: str, window: int) -> list[tuple[int, float]]:
        """(end, mean) of an output over each whole window."""
        values = [step.outputs[name] for step in self.steps if name in step.outputs]
        return [(end, sum(values[end - window : end]) / window) for end in range(window, len(values) + 1, window)]

    def best_iteration(self) -> int | None:
        return min(self.validations, key=lambda at: (self.validations[at]["loss"], at), default=None)

    def plot(self, path: Path) -> None:
        from matplotlib.figure import Figure

        names = sorted(self.steps[0].outputs.keys() - {"loss"}) or ["loss"]
        figure = Figure(figsize=(3.2 * len(names), 3), layout="constrained")
        window = max(1, len(self.steps) // 100)
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            axes.plot(*zip(*self.means(name, window), strict=True), label="training")
            if points := [(at, point[name]) for at, point in sorted(self.validations.items()) if name in point]:
                axes.plot(*zip(*points, strict=True), ".-", label="validation")
            axes.set(title=name, xlabel="iteration")
        figure.axes[0].legend()
        with replacing(path) as scratch:
            figure.savefig(scratch)


def last_iteration(path: Path, since: float) -> int | None:
    """How far a run is, from the end of its curves alone. None unless it has trained since that time."""
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            file.seek(max(0, status.st_size - _TAIL_BYTES))
            lines = file.read().split(b"\n")
        return int(json.loads(lines[-2])["iteration"]) if status.st_mtime >= since else None
    except OSError, IndexError, ValueError:  # it has not begun, or is being rewritten
        return None
