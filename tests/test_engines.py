"""The PyTorch engine held to real Caffe's numbers."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from comparison import TOLERANCE, Comparison, assert_engines_agree
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, d2c, d2c_json, in_caffe, refusal, relative_error

from d2c.caffe.schema import LayerParameter
from d2c.datasets.table import Dataset
from d2c.devices import CPU
from d2c.engines import Step, open_engine
from d2c.engines.torch import solver as torch_solver
from d2c.engines.torch import tiles
from d2c.engines.torch.context import Context
from d2c.engines.torch.kernels import ReluLrnPool
from d2c.engines.torch.layers import LAYERS
from d2c.engines.torch.products import linear_on_cpu
from d2c.engines.torch.spectral import MapSpectra, RowSpectra
from d2c.gpu_check.correctness import resume_difference, worst_blob
from d2c.gpu_check.short_run import ShortRun
from d2c.nets.heads import HEADS
from d2c.nets.trunks import TRUNKS
from d2c.runs.folder import RunFolder
from python_layers import l1_loss


@pytest.fixture(params=["cpu", "gpu"])
def tuning(request, monkeypatch):
    """Both forms of the layers and of the batches. The GPU's run on the CPU here."""
    monkeypatch.setattr(torch_solver, "tuning_for", lambda device: request.param)


def narrow(text):
    return text.replace("num_output: 4096", "num_output: 256")


@pytest.mark.parametrize("net", [*HEADS, str(ROOT / "examples/my_net.py")])
def test_every_head_matches(caffe, small, tmp_path, net):
    # Adam turns rounding noise in a zero gradient into whole steps, so it has its own test.
    assert_engines_agree(tmp_path, small, net, "alexnet", **({"type": "SGD"} if net == "best" else {}))


@pytest.mark.parametrize("trunk", [name for name in TRUNKS if name != "alexnet"])
def test_every_other_trunk_matches(caffe, small, tmp_path, trunk):
    # A deep net amplifies the rounding of one step in the next, unless the steps are small.
    lr = 1e-6 if "resnet" in trunk else 1e-4
    assert_engines_agree(tmp_path, small, "d2c_gender", trunk, batch=8, base_lr=lr, max_iter=3)


def test_the_papers_alexnet_with_its_lrn_matches(caffe, paper, tmp_path, tuning):
    assert_engines_agree(tmp_path, paper, "d2c", batch=2, edit=narrow)


@pytest.mark.parametrize(
    "solver",
    [
        {"iter_size": 3, "clip_gradients": 5},
        {"type": "Nesterov", "weight_decay": 0.1},
        {"type": "Adam", "lr_policy": "poly", "power": 2, "delta": 1e-4, "base_lr": 1e-4},
        {"lr_policy": "step", "stepsize": 3, "weight_decay": 0.1},
    ],
)
def test_every_solver_matches(caffe, small, tmp_path, solver, tuning):
    assert_engines_agree(tmp_path, small, "d2c", **solver)


def test_net_edits_take_effect_on_both(caffe, small, tmp_path):
    def edit(text):
        text = text.replace("pool: MAX", "pool: AVE pad: 1", 1).replace("lr_mult: 2", "lr_mult: 0", 1)
        text = text.replace('name: "conv3_relu"', 'name: "conv3_relu" relu_param { negative_slope: 0.2 }')
        return text.replace('"patience": 3', '"patience": 0').replace('"start": 1', '"start": 0')

    comparison = Comparison(tmp_path, small, "d2c", edit=edit)
    assert max(comparison.gaps().values()) < TOLERANCE
    steps = [event for event in comparison.train("torch") if isinstance(event, Step)]
    assert [step.outputs["rank_loss"] > 0 for step in steps] == [True, True, False, False]


def test_an_edited_equation_reaches_the_engine_and_fails_the_comparison(caffe, small, tmp_path, monkeypatch):
    """The edit is made in this process alone, so Caffe keeps the paper's equation."""
    equation = l1_loss.l1_loss

    def edited(*arguments):
        value, gradient = equation(*arguments)
        return 1.01 * value, 1.01 * gradient

    monkeypatch.setattr(l1_loss, "l1_loss", edited)
    gaps = Comparison(tmp_path, small, "base", base_lr=1e-6, weight_decay=0).gaps()
    assert (gaps["losses"], gaps["gradients"]) == pytest.approx((0.01, 0.01), rel=0.02)


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_each_engine_resumes_the_others_snapshot(caffe, small, tmp_path, kind):
    comparison = Comparison(tmp_path, small, "d2c_gender", "wrn16_8", type=kind, delta=1e-4, base_lr=1e-4)
    for first, second in (("caffe", "torch"), ("torch", "caffe")):
        comparison.train(first)
        resumed = comparison.train(second, "resumed", comparison.run.state(first, 3))
        assert (resumed[0].iteration, resumed[0].lr) == (3, pytest.approx(1e-5))
        unbroken, mixed = (np.concatenate(comparison.run.history(name, 4)[2:]) for name in (first, "resumed"))
        assert relative_error(mixed, unbroken) < 1e-2
        for name, weights in comparison.weights(first, 4).items():
            assert relative_error(comparison.weights("resumed", 4)[name], weights) < TOLERANCE, name


@pytest.mark.parametrize("bf16", [False, True])
def test_resume_is_exact_with_dropout(small, tmp_path, bf16):
    assert resume_difference(ShortRun(tmp_path, small, net="d2c", batch_size=4), open_engine("torch", CPU, bf16)) == 0


@pytest.mark.parametrize("has_tiles", [False, True])
def test_bf16_is_near_to_float32_and_not_the_same(paper, tmp_path, tuning, has_tiles, monkeypatch):
    monkeypatch.setattr(tiles, "has_tiles", lambda: has_tiles)  # both forms run on any CPU
    comparison = Comparison(tmp_path, paper, "d2c", edit=narrow, max_iter=1, weight_decay=0)
    run, losses = comparison.run, {}
    for name, bf16 in (("float32", False), ("bf16", True)):
        step, _ = open_engine("torch", CPU, bf16).train(run.job(name, comparison.start))
        losses[name] = step.outputs
    assert losses["bf16"] == pytest.approx(losses["float32"], rel=0.01)
    # Eight bits of mantissa change the winner of some pooling windows, and the side of some ReLUs.
    assert 1e-3 < worst_blob(run.history("bf16", 1), run.history("float32", 1)) < 0.3


@pytest.mark.parametrize("training", [True, False])
def test_dropout_scales_as_caffes_does(caffe, training):
    net = """
        layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 100 dim: 100 } } }
        layer { name: "y" type: "Dropout" bottom: "x" top: "y" dropout_param { dropout_ratio: 0.2 } }"""
    script = "answer(load(given['net'], given['phase']).forward(x=np.ones((100, 100), np.float32))['y'])"
    theirs = np.array(in_caffe(script, net=net, phase=int(not training)))
    x, layer = torch.ones(100, 100), LayerParameter(dropout_param={"dropout_ratio": 0.2})
    ours = LAYERS["Dropout"](Context(None, training, "cpu"), layer, x)(x).numpy()
    assert np.unique(ours) == pytest.approx(np.unique(theirs))
    assert np.unique(ours) == pytest.approx([0, 1.25] if training else [1])
    assert ours.mean() == pytest.approx(1, abs=0.03)


def test_caffe_deploys_what_torch_trained(caffe, small, tmp_path):
    d2c("train --engine torch --net ldl --max-iter 20 --batch-size 8 --data", small, "--out", tmp_path)
    scores = [d2c_json("evaluate", tmp_path, "--engine", engine) for engine in ("caffe", "torch")]
    assert scores[0]["expected_mae"] == pytest.approx(scores[1]["expected_mae"], abs=1e-3)


def test_validation_is_the_mean_over_faces_when_batches_are_unequal(small, tmp_path):
    count = len(Dataset(small).split().validation)
    batch = next(size for size in range(4, count, 2) if count % -(-count // size))
    d2c("train --engine torch --net base --max-iter 1 --batch-size", batch, "--data", small, "--out", tmp_path / "run")
    logged = RunFolder(tmp_path / "run").read_curves().validations[1]["age_mae"]
    assert logged == pytest.approx(d2c_json("evaluate --validation", tmp_path / "run")["mae"], rel=1e-5)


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


@given(st.integers(7, 30), st.sampled_from([3, 5, 7]), st.integers(1, 2))
def test_spectral_convolution_equals_the_direct_one(width, kernel, group):
    random = torch.Generator().manual_seed(width)
    shapes = ((2, 4, 6, width), (6, 4 // group, kernel, kernel), (6,))
    x, weight, bias = (torch.randn(shape, generator=random, dtype=torch.float64) for shape in shapes)
    expected = torch.nn.functional.conv2d(x, weight, bias, padding=kernel // 2, groups=group)
    torch.testing.assert_close(RowSpectra(width, kernel, group, torch.float64)(x, weight, bias), expected)


@given(st.integers(1, 13), st.integers(1, 13), st.sampled_from([1, 3, 5]), st.integers(1, 2), st.booleans())
def test_the_spectra_of_whole_maps_give_the_direct_convolution_and_its_gradients(height, width, kernel, group, biased):
    random = torch.Generator().manual_seed(width)
    shapes = [(3, 4, height, width), (6, 4 // group, kernel, kernel), (6,)][: 2 + biased]
    inputs = [torch.randn(shape, generator=random, requires_grad=True) for shape in shapes]
    expected = torch.nn.functional.conv2d(*inputs, padding=kernel // 2, groups=group)
    actual = MapSpectra((height, width), kernel, group)(*inputs[:2], inputs[2] if biased else None).relu_()
    slopes = torch.randn(expected.shape, generator=random) * (expected.abs() > 1e-3)  # clear of ReLU's kink
    ours, direct = ((y, *torch.autograd.grad(y, inputs, slopes)) for y in (actual, expected.relu()))
    torch.testing.assert_close(ours, direct, atol=1e-4, rtol=1e-4)


@given(st.integers(1, 12), st.integers(1, 15), st.sampled_from([1, 3, 5]), st.integers(1, 2))
def test_maps_side_by_side_give_the_direct_convolutions_gradients(count, width, kernel, group):
    random = torch.Generator().manual_seed(width)
    shapes = ((count, 4, 3, width), (6, 4 // group, kernel, kernel), (6,))
    inputs = [torch.randn(shape, generator=random, dtype=torch.float64).requires_grad_() for shape in shapes]
    direct = torch.nn.functional.conv2d(*inputs, padding=kernel // 2, groups=group)
    results = (tiles.NarrowConvolution.apply(*inputs, group), direct)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in results))


@given(st.integers(5, 14), st.integers(2, 4), st.integers(0, 1), st.sampled_from([torch.float32, torch.bfloat16]))
def test_blocks_hold_the_images_pixels_rounded_as_pytorch_rounds(side, block, extra, dtype):
    images = torch.randn(2, 3, side, side, generator=torch.Generator().manual_seed(side))
    images[0, 0, 0, :3] = torch.tensor([257, 259, float("nan")])  # the first two lie midway between bf16 numbers
    count = side // block + extra
    padded = torch.nn.functional.pad(images, (0, count * block - side) * 2)
    expected = torch.nn.functional.pixel_unshuffle(padded, block).unflatten(1, (3, -1)).transpose(1, 2).flatten(1, 2)
    blocks = tiles.images_to_blocks(images, block, count, count, dtype)
    torch.testing.assert_close(blocks, expected.to(dtype), rtol=0, atol=0, equal_nan=True)


def test_the_fused_kernel_in_bf16_is_the_rounded_float32_one():
    x = (40 * torch.randn(2, 9, 7, 7, generator=torch.Generator().manual_seed(0))).bfloat16()
    results = []
    for maps in (x.requires_grad_(), x.detach().float().requires_grad_()):
        y = ReluLrnPool.apply(maps, (3, 3), (3, 2, 0), 1e-2, 1)
        results.append([y.bfloat16(), torch.autograd.grad(y.sum(), maps)[0].bfloat16()])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_the_kernels_load_with_nowhere_to_cache_them():
    """Root can write anywhere, so numba is told to look only in a folder that is not set."""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment["NUMBA_CACHE_LOCATOR_CLASSES"] = "UserProvidedCacheLocator"
    script = "from d2c.engines.torch.kernels import _window; print(_window(-1, 3, 9), _window.stats.cache_path)"
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout == "(0, 1, 1) None\n", done.stderr


@given(st.sampled_from([1, 2, 17, 500]), st.sampled_from([1, 300, 401]), st.booleans())
def test_the_cpus_product_equals_the_stock_one_under_an_overwriting_relu(rows, outputs, has_bias):
    random = torch.Generator().manual_seed(rows)
    x, weight, bias = (torch.randn(shape, generator=random) for shape in ((rows, 400), (outputs, 400), (outputs,)))
    results = []
    for linear in (linear_on_cpu, torch.nn.functional.linear):
        y = linear(x.requires_grad_(), weight.requires_grad_(), bias if has_bias else None).relu_()
        results.append((y, *torch.autograd.grad(y.square().sum(), (x, weight))))
    assert all(relative_error(a.detach(), b.detach()) < 1e-5 for a, b in zip(*results, strict=True))
