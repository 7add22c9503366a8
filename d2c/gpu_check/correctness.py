"""Whether a device gives the CPU's numbers, and whether a resumed run repeats an unbroken one."""

from collections.abc import Sequence

import numpy as np

from d2c.caffe.weights import read_weights
from d2c.engines import Engine, Step
from d2c.gpu_check.short_run import ShortRun
from python_layers.common import Array

TOLERANCE = 1e-3  # between the rounding of float32 and that of TF32
STEPS = 4


def worst_blob(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest relative difference of any blob. NaN if any value is."""
    norms = [float(np.linalg.norm(blob.astype(float))) for blob in expected]
    # A blob whose true gradient is zero, such as the rank score's bias, holds only rounding noise.
    floor = 1e-4 * max(norms)
    errors = [np.linalg.norm(a.astype(float) - b) for a, b in zip(actual, expected, strict=True)]
    return float(np.max(np.divide(errors, np.maximum(norms, floor))))


class Agreement:
    """Several steps on a reference engine, to compare others with. The run must have no dropout."""

    def __init__(self, run: ShortRun, reference: Engine) -> None:
        self.run, self.start = run, run.starting_weights()
        self.losses, self.gradients = self._train(reference)

    def _train(self, engine: Engine) -> tuple[list[Array], list[Array]]:
        list(engine.train(self.run.job("first", self.start, max_iter=1, weight_decay=0)))
        job = self.run.job("more", self.start, max_iter=STEPS, base_lr=1e-5, snapshot_after_train=False)
        steps = [event for event in engine.train(job) if isinstance(event, Step)]
        losses = [np.array([step.outputs[name] for name in sorted(step.outputs)]) for step in steps]
        return losses, self.run.history("first", 1)

    def differences(self, engine: Engine) -> tuple[float, float]:
        """Of the losses at the worst step, and of the first gradient in the worst blob."""
        losses, gradients = self._train(engine)
        return worst_blob(losses, self.losses), worst_blob(gradients, self.gradients)


def resume_difference(run: ShortRun, engine: Engine) -> float:
    """The largest difference in any weight between an unbroken run and one resumed from its middle."""
    list(engine.train(run.job("whole", max_iter=2 * STEPS, snapshot=STEPS)))
    list(engine.train(run.job("resumed", state=run.state("whole", STEPS), max_iter=2 * STEPS)))
    whole, resumed = (read_weights(run.model(name, 2 * STEPS)) for name in ("whole", "resumed"))
    return float(
        np.max([np.abs(a - b).max() for name in whole for a, b in zip(whole[name], resumed[name], strict=True)])
    )
