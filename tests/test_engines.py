"""The PyTorch engine, on its tuned CPU path, held to real Caffe's numbers."""

import re
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, d2c, d2c_json, refusal, relative_error

from d2c.caffe.prototxt import format_prototxt, read_solver
from d2c.caffe.schema import SolverState
from d2c.caffe.weights import read_binary, read_weights, to_array
from d2c.engines import Job, Step, Validated, open_engine
from d2c.engines.torch.context import Context
from d2c.engines.torch.kernels import ReluLrnPool
from d2c.engines.torch.net import TorchNet
from d2c.engines.torch.parameters import Parameters
from d2c.engines.torch.solver import Solver
from d2c.nets.design import NetSettings
from d2c.nets.heads import HEADS
from d2c.nets.trunks import TRUNKS
from d2c.runs.prepare import Preparation, TrainSettings

CPU = torch.device("cpu")
TOLERANCE = 1e-4


class Bench:
    """One net with dropout off and fixed starting weights, which either engine can train."""

    def __init__(self, folder, data, net, trunk=None, seed=0, batch=4, edit=lambda text: text, **solver):
        self.folder = folder
        preparation = Preparation(
            TrainSettings(data, NetSettings(net, trunk, seed=seed, batch_size=batch, max_iter=4, window=2))
        )
        preparation.write_lists(folder / "lists")
        preparation.design.write(folder, "start")
        preparation.copy_user_layers(folder)
        path = folder / "train_val.prototxt"
        path.write_text(edit(re.sub(r"dropout_ratio: \S+", "dropout_ratio: 0", path.read_text())))
        self.settings = read_solver(folder / "solver.prototxt")
        self.settings.ClearField("stepvalue")
        self.settings.test_iter[0] = 1
        usual = {
            "display": 1,
            "snapshot": 1,
            "lr_policy": "multistep",
            "gamma": 0.1,
            "stepvalue": [2],
            "test_compute_loss": True,
        }
        self.settings.MergeFrom(type(self.settings)(**usual | solver))
        self.solver = Solver(self.job("start"), CPU)
        self.solver.snapshot()

    def job(self, prefix, **start):
        self.settings.snapshot_prefix = prefix
        (self.folder / "solver.prototxt").write_text(format_prototxt(self.settings))
        return Job(self.folder / "solver.prototxt", self.folder, self.folder / "log", (self.folder,), **start)

    def train(self, engine, prefix=None, snapshot=None):
        start = (
            {"snapshot": self.folder / snapshot} if snapshot else {"weights": self.folder / "start_iter_0.caffemodel"}
        )
        events = open_engine(engine).train(self.job(prefix or engine, **start))
        return [event for event in events if isinstance(event, Step | Validated)]

    def weights(self, prefix, iteration):
        layers = read_weights(self.folder / f"{prefix}_iter_{iteration}.caffemodel")
        return {name: np.concatenate([blob.ravel() for blob in blobs]) for name, blobs in layers.items()}

    def history(self, prefix, iteration):
        state = read_binary(self.folder / f"{prefix}_iter_{iteration}.solverstate", SolverState)
        return [to_array(blob) for blob in state.history]

    def float64_gradients(self):
        weights = read_weights(self.folder / "start_iter_0.caffemodel")
        parameters = Parameters({name: [b.astype(float) for b in blobs] for name, blobs in weights.items()}, CPU)
        inputs = {name: x.double() for name, x in self.solver.feed.batch(*self.solver.feed.batches.training(0)).items()}
        net = TorchNet(self.solver.layers[1:], inputs, Context(parameters, True, "plain", torch.float64), ())
        losses = net.forward(inputs, list(net.loss_weights))
        sum(weight * losses[name] for name, weight in net.loss_weights.items()).backward()
        return np.concatenate([(p.lr_mult * p.tensor.grad).numpy().ravel() for p in parameters.in_order if p.lr_mult])

    def gradients(self, prefix):
        """Without decay, the history after one step is the gradient times the rate."""
        learnt = [p.lr_mult > 0 for p in self.solver.updater.parameters]
        blobs = [blob for blob, kept in zip(self.history(prefix, 1), learnt, strict=False) if kept]
        return [blob.ravel() / self.settings.base_lr for blob in blobs]


def worst_gap(bench, by_blob=True):
    """The largest relative difference between the engines: losses, gradients, and weights after a rate drop."""
    theirs, ours = bench.train("caffe"), bench.train("torch")
    assert [(type(e), e.iteration, e.outputs.keys()) for e in ours] == [
        (type(e), e.iteration, e.outputs.keys()) for e in theirs
    ]
    assert [e.rate for e in ours if isinstance(e, Step)] == pytest.approx(
        [e.rate for e in theirs if isinstance(e, Step)], rel=1e-5
    )
    gaps = [
        relative_error(list(a.outputs.values()), [b.outputs[n] for n in a.outputs])
        for a, b in zip(ours, theirs, strict=True)
    ]
    gradients = [bench.gradients(engine) for engine in ("torch", "caffe")]
    gradients = gradients if by_blob else [[np.concatenate(blobs)] for blobs in gradients]
    # A blob whose true gradient is zero, such as the rank score's bias, holds only rounding noise.
    floor = 1e-4 * max(np.linalg.norm(blob) for blob in gradients[1])
    gaps += [np.linalg.norm(a - b) / max(np.linalg.norm(b), floor) for a, b in zip(*gradients, strict=True)]
    last = [bench.weights(engine, bench.settings.max_iter) for engine in ("torch", "caffe")]
    assert last[0].keys() == last[1].keys()
    return max(gaps + [relative_error(last[0][name], last[1][name]) for name in last[1]])


def assert_engines_agree(tmp_path, *arguments, measure=worst_gap, **options):
    """An activation within rounding of a ReLU's kink spoils one seed; a fault spoils all."""
    gaps = []
    for seed in range(5):
        gaps.append(measure(Bench(tmp_path / str(seed), *arguments, seed=seed, **options)))
        shutil.rmtree(tmp_path / str(seed))
        if gaps[-1] < TOLERANCE:
            return
    pytest.fail(f"relative differences by seed: {gaps}")


@pytest.mark.parametrize("net", [*HEADS, str(ROOT / "examples/my_net.py")])
def test_every_head_matches(caffe, small, tmp_path, net):
    # Adam turns rounding noise in a zero gradient into whole steps, so it has its own test.
    assert_engines_agree(tmp_path, small, net, "alexnet", **({"type": "SGD"} if net == "best" else {}))


@pytest.mark.parametrize("trunk", ["alexnet64", "vgg16", "wrn16_8"])
def test_every_shallow_trunk_matches(caffe, small, tmp_path, trunk):
    assert_engines_agree(tmp_path, small, "d2c_gender", trunk, type="Nesterov", base_lr=1e-4)


@pytest.mark.parametrize("trunk", ["resnet18", "resnet50", "resnet152"])
def test_deep_trunks_match_or_are_as_near_to_caffe_as_caffe_is_to_float64(caffe, small, tmp_path, trunk):
    def measure(bench):
        gap = worst_gap(bench, by_blob=False)
        if gap < TOLERANCE:
            return gap
        caffes_own = relative_error(np.concatenate(bench.gradients("caffe")), bench.float64_gradients())
        assert caffes_own < 0.05, "the float64 run computes something else"
        return 0 if gap <= caffes_own else gap

    options = {"weight_decay": 0, "base_lr": 1e-6, "max_iter": 3, "batch": 8}
    assert_engines_agree(tmp_path, small, "dmtl", trunk, measure=measure, **options)


def test_the_trunks_above_are_all_of_them():
    assert set(TRUNKS) == {"alexnet", "alexnet64", "vgg16", "wrn16_8", "resnet18", "resnet152", "resnet50"}


def test_the_papers_alexnet_with_its_lrn_matches(caffe, paper, tmp_path):
    def narrow(text):
        return text.replace("num_output: 4096", "num_output: 64")

    assert_engines_agree(tmp_path, paper, "d2c", batch=2, edit=narrow)


@pytest.mark.parametrize(
    "solver",
    [
        {"iter_size": 3, "clip_gradients": 5},
        {"type": "Adam", "lr_policy": "poly", "power": 2, "delta": 1e-4, "base_lr": 1e-4},
        {"lr_policy": "step", "stepsize": 3, "weight_decay": 0.1},
    ],
)
def test_solver_edits_take_effect_on_both(caffe, small, tmp_path, solver):
    assert_engines_agree(tmp_path, small, "d2c", **solver)


def test_net_edits_take_effect_on_both(caffe, small, tmp_path):
    def edit(text):
        text = text.replace("pool: MAX", "pool: AVE pad: 1", 1).replace("lr_mult: 2", "lr_mult: 0", 1)
        text = text.replace('name: "conv3_relu"', 'name: "conv3_relu" relu_param { negative_slope: 0.2 }')
        return text.replace('"patience": 3', '"patience": 0').replace('"start": 1', '"start": 0')

    assert_engines_agree(tmp_path, small, "d2c", edit=edit)
    steps = [event for event in Bench(tmp_path, small, "d2c", edit=edit).train("torch") if isinstance(event, Step)]
    assert [step.outputs["rank_loss"] > 0 for step in steps] == [True, True, False, False]


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_each_engine_resumes_the_others_snapshot(caffe, small, tmp_path, kind):
    bench = Bench(tmp_path, small, "d2c_gender", "wrn16_8", type=kind, delta=1e-4, base_lr=1e-4)
    for first, second in (("caffe", "torch"), ("torch", "caffe")):
        bench.train(first)
        resumed = bench.train(second, "resumed", f"{first}_iter_3.solverstate")
        assert (resumed[0].iteration, resumed[0].rate) == (3, pytest.approx(1e-5))
        unbroken, mixed = (np.concatenate([h.ravel() for h in bench.history(p, 4)[2:]]) for p in (first, "resumed"))
        assert relative_error(mixed, unbroken) < 1e-2
        for name, weights in bench.weights(first, 4).items():
            assert relative_error(bench.weights("resumed", 4)[name], weights) < TOLERANCE, name


def test_caffe_deploys_what_torch_trained(caffe, small, tmp_path):
    d2c("train --engine torch --net ldl --max-iter 20 --batch-size 8 --data", small, "--out", tmp_path)
    scores = [d2c_json("evaluate", tmp_path, "--engine", engine) for engine in ("caffe", "torch")]
    assert scores[0]["expected_mae"] == pytest.approx(scores[1]["expected_mae"], abs=1e-3)


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("train_val", 'type: "ReLU"', 'type: "TanH"', "TanH"),
        ("train_val", "kernel_size: 7", "kernel_size: 7 dilation: 2", "dilation"),
        ("solver", 'type: "SGD"', 'type: "AdaGrad"', "AdaGrad"),
    ],
)
def test_what_torch_does_not_cover_is_refused_by_name(small, tmp_path, file, old, new, named):
    d2c("make-prototxt --max-iter 1 --data", small, "--out", tmp_path / "net")
    path = tmp_path / "net" / f"{file}.prototxt"
    path.write_text(path.read_text().replace(old, new, 1))
    assert named in refusal(
        "train --engine torch --solver", tmp_path / "net/solver.prototxt", "--out", tmp_path / "run"
    )


@given(
    st.integers(3, 12),
    st.integers(1, 20),
    st.sampled_from([(3, 2, 0), (2, 2, 0), (3, 2, 1)]),
    st.sampled_from([0.0, 0.3]),
)
def test_the_fused_kernel_equals_its_three_layers(side, channels, pool, alpha):
    x = torch.randn(2, channels, side, side + 1, generator=torch.Generator().manual_seed(side), requires_grad=True)
    expected = torch.nn.functional.local_response_norm(x.relu(), 5, alpha, 0.75, 2 if alpha else 1)
    expected = torch.nn.functional.max_pool2d(expected, *pool, ceil_mode=True)
    actual = ReluLrnPool.apply(x, tuple(expected.shape[2:]), pool, alpha, 2)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (actual, expected)))
