"""Compares the PyTorch engine with real Caffe, once and blob by blob, on a net that rounding cannot upset."""

import numpy as np
from support import relative_error

from d2c.caffe.schema import SolverParameter
from d2c.caffe.weights import read_weights
from d2c.devices import CPU
from d2c.engines import Step, Validated, open_engine
from d2c.gpu_check.correctness import worst_blob
from d2c.gpu_check.short_run import ShortRun

TOLERANCE = 1e-4
STEPS = 4


class Comparison:
    """One net with dropout off and fixed starting weights, which either engine can train."""

    def __init__(self, folder, data, net, trunk=None, batch=4, edit=lambda text: text, **solver):
        settings = {"net": net, "seed": 0, "batch_size": batch, "max_iter": STEPS, "window": 2}
        self.run = ShortRun(folder, data, dropout=False, **settings, **({"trunk": trunk} if trunk else {}))
        path = folder / "train_val.prototxt"
        path.write_text(edit(path.read_text()))
        usual = {"snapshot": 1, "lr_policy": "multistep", "gamma": 0.1, "stepvalue": [2]}
        usual |= {"test_iter": [1], "test_interval": 2, "test_compute_loss": True}
        self.run.solver.MergeFrom(SolverParameter(**usual | solver))
        self.start = self.run.starting_weights()

    def train(self, engine, name=None, state=None):
        job = self.run.job(name or engine, None if state else self.start, state)
        return [event for event in open_engine(engine, CPU).train(job) if isinstance(event, Step | Validated)]

    def weights(self, name, iteration):
        layers = read_weights(self.run.model(name, iteration))
        return {layer: np.concatenate([blob.ravel() for blob in blobs]) for layer, blobs in layers.items()}

    def gaps(self):
        """Relative differences: of the losses, of the first gradients' worst blob, and of the weights at the end."""
        theirs, ours = self.train("caffe"), self.train("torch")
        for a, b in zip(ours, theirs, strict=True):
            assert (type(a), a.iteration, a.outputs.keys()) == (type(b), b.iteration, b.outputs.keys())
            assert isinstance(a, Validated) or abs(a.lr / b.lr - 1) < 1e-5
        losses = [
            relative_error(list(a.outputs.values()), [b.outputs[name] for name in a.outputs])
            for a, b in zip(ours, theirs, strict=True)
        ]
        last, expected = (self.weights(engine, self.run.solver.max_iter) for engine in ("torch", "caffe"))
        assert last.keys() == expected.keys()
        return {
            "losses": np.max(losses),
            "gradients": worst_blob(self.run.history("torch", 1), self.run.history("caffe", 1)),
            "weights": np.max([relative_error(last[name], expected[name]) for name in expected]),
        }


def assert_engines_agree(*arguments, **options):
    gaps = Comparison(*arguments, **options).gaps()
    assert all(gap < TOLERANCE for gap in gaps.values()), gaps
