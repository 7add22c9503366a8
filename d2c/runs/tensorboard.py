"""A run's curves as TensorBoard logs."""

from pathlib import Path

from d2c.errors import require_extra
from d2c.runs.curves import Curves


class TensorBoardLog:
    """Written anew from the curves in each session, and only as far as a snapshot, so no step shows twice."""

    def __init__(self, folder: Path) -> None:
        require_extra("tensorboard", "--tensorboard")
        from tensorboardX import SummaryWriter

        for earlier in folder.glob("events.out.tfevents.*"):
            earlier.unlink()
        self.writer = SummaryWriter(str(folder))
        self.written = 0

    def catch_up(self, curves: Curves, iteration: int) -> None:
        for step in curves.steps[self.written : iteration]:
            for name, value in {"lr": step.lr, **step.outputs}.items():
                self.writer.add_scalar(f"training/{name}", value, step.iteration)
            # Caffe validates after it snapshots, so a validation is only sure to be here one step later.
            self._add_validation(curves, step.iteration)
        self.written = max(self.written, iteration)
        self.writer.flush()

    def _add_validation(self, curves: Curves, iteration: int) -> None:
        for name, value in curves.validations.get(iteration, {}).items():
            self.writer.add_scalar(f"validation/{name}", value, iteration)

    def close(self, curves: Curves) -> None:
        self._add_validation(curves, self.written)
        self.writer.close()
