"""The Python layers inside real Caffe."""

import ast
import json
import sys

import numpy as np
import pytest
from support import ROOT, in_caffe, relative_error

from d2c.caffe.builds import CUDA
from python_layers.equations import cumulative_signal, label_distribution, rank_loss
from python_layers.stopping import STOPPED, Patience, observe_rank_loss

pytestmark = pytest.mark.usefixtures("caffe")
NEVER = {"window": 10**6, "start": 0}


def loss_net(layer, shape, target_shape, settings, weight=0.37):
    module, name = layer.rsplit(".", 1)
    dims = ["shape { " + " ".join(f"dim: {n}" for n in one) + " }" for one in (shape, target_shape)]
    return f"""force_backward: true
    layer {{ name: "in" type: "Input" top: "x" top: "y" input_param {{ {dims[0]} {dims[1]} }} }}
    layer {{ name: "loss" type: "Python" bottom: "x" bottom: "y" top: "loss" loss_weight: {weight}
             python_param {{ module: "{module}" layer: "{name}" param_str: '{json.dumps(settings)}' }} }}"""


@pytest.mark.parametrize(
    ("layer", "width", "target", "settings"),
    [
        ("python_layers.l1_loss.L1Loss", 1, np.arange(6.0) - 2.5, {}),
        ("python_layers.l1_loss.L1Loss", 5, cumulative_signal(np.arange(6), 5), {}),
        ("python_layers.rank_loss.RankLoss", 1, np.array([20, 30, 40, 30, 30, 20]), NEVER),
        ("python_layers.kl_loss.KLLoss", 5, label_distribution(np.arange(6), 5, 2), {}),
        ("huber_loss.HuberLoss", 1, np.arange(6.0) - 2.5, {"delta": 1}),
    ],
)
def test_gradient_matches_finite_differences_at_a_weight_other_than_one(layer, width, target, settings):
    x = np.random.default_rng(1).normal(size=(6, width))
    script = """
net = load(given["net"])
def loss(x):
    net.blobs["x"].data[...], net.blobs["y"].data[...] = x, given["y"]
    return net._forward(0, len(net.layers) - 1)  # the weighted total, as the solver sees it
x = np.array(given["x"])
steps = 2e-3 * np.eye(x.size).reshape(-1, *x.shape)
numeric = [(loss(x + step) - loss(x - step)) / 4e-3 for step in steps]
loss(x)
net.backward()
answer([net.blobs["x"].diff, numeric])
"""
    analytic, numeric = in_caffe(script, net=loss_net(layer, x.shape, target.shape, settings), x=x, y=target)
    assert np.abs(numeric).max() > 0.01
    assert relative_error(analytic, numeric) < 2e-3


def test_rank_loss_equals_caffes_sigmoid_cross_entropy_even_at_huge_scores():
    scores, ages = [0.3, -2, 900, -900, 1, 1.5, 1, -900, 900, 1], [20, 50, 20, 60, 33, 30, 40, 25, 10, 33]
    stock = """force_backward: true
    layer { name: "in" type: "Input" top: "x" top: "y"
            input_param { shape { dim: 10 dim: 1 } shape { dim: 5 dim: 1 } } }
    layer { name: "slice" type: "Slice" bottom: "x" top: "a" top: "b" slice_param { axis: 0 } }
    layer { name: "d" type: "Eltwise" bottom: "a" bottom: "b" top: "d" eltwise_param { coeff: 1 coeff: -1 } }
    layer { name: "loss" type: "SigmoidCrossEntropyLoss" bottom: "d" bottom: "y" top: "loss" loss_weight: 0.37 }"""
    script = """
results = []
for text, y in given["cases"]:
    net = load(text)
    net.blobs["x"].data[:, 0], net.blobs["y"].data[:, 0] = given["scores"], y
    loss = float(net.forward()["loss"])
    net.backward()
    results.append([loss, net.blobs["x"].diff.copy()])
answer(results)
"""
    ours = loss_net("python_layers.rank_loss.RankLoss", (10, 1), (10, 1), NEVER)
    mine, theirs = in_caffe(script, scores=scores, cases=[(ours, ages), (stock, [0, 1, 0, 1, 0.5])])
    assert mine[0] == pytest.approx(theirs[0], rel=1e-6)
    np.testing.assert_allclose(mine[1], theirs[1], atol=1e-7)


def test_after_the_rank_stop_the_gradient_is_exactly_zero():
    script = """
net = load(given["net"])
net.blobs["y"].data[:, 0] = [20, 30]
sizes = []
for step in range(14):
    net.blobs["x"].data[:, 0] = [1, 0] if step < 11 else [-step, 0]  # a fall after the stop must not undo it
    net.forward()
    net.backward()
    sizes.append(float(np.abs(net.blobs["x"].diff).sum()))
answer(sizes)
"""
    rule = {"window": 2, "start": 4, "patience": 2}
    sizes = in_caffe(script, net=loss_net("python_layers.rank_loss.RankLoss", (2, 1), (2, 1), rule))
    # Two windows before it is armed, one to set the best, and two misses.
    assert all(size > 0 for size in sizes[:10]) and sizes[10:] == [0, 0, 0, 0]


def test_a_falling_rank_loss_never_stops():
    state = np.zeros(5, np.float32)
    for step in range(200):
        observe_rank_loss(Patience(5, 0), state, 0.99**step)
    assert not state[STOPPED]


def test_equations_by_hand():
    assert cumulative_signal(np.array([1, 3]), 4).tolist() == [[1, 0, 0, 0], [1, 1, 1, 0]]
    assert rank_loss(np.array([2.0, 2.0]), np.array([30, 30]))[0] == pytest.approx(np.log(2))
    target = label_distribution(np.array([21]), 41, 2)[0]
    assert target.argmax() == 20 and target @ (np.arange(41) - 20) ** 2 == pytest.approx(4, rel=1e-4)


def test_caffes_data_layer_reads_our_lmdb_and_mean(caffe, small):
    if caffe.build == CUDA and not caffe.gpu_count():
        pytest.skip("in a CUDA build, Caffe's own Data layer needs a driver even on the CPU")
    script = """
from python_layers.face_store import FaceStore
store = FaceStore(given["data"])
ours = np.array([store.pixels(key) for key in range(8)])
net = load(given["net"])
net.forward()
answer([(ours - net.blobs["data"].data).mean(axis=(0, 2, 3)), (ours - net.blobs["data"].data).std(axis=(0, 2, 3)),
        net.blobs["label"].data, store.ages[:8]])
"""
    net = f"""layer {{ name: "d" type: "Data" top: "data" top: "label"
        data_param {{ source: "{small}/lmdb" backend: LMDB batch_size: 8 }}
        transform_param {{ mean_file: "{small}/mean.binaryproto" }} }}"""
    mean, spread, labels, ages = in_caffe(script, net=net, data=small)
    assert labels == ages and max(spread) < 1e-2
    assert mean == pytest.approx(json.loads((small / "splits/holdout/split.json").read_text())["mean"], abs=0.02)


def test_code_for_caffes_interpreter_is_python_3_6_and_never_imports_the_library():
    allowed = {"python_layers", "numpy", "lmdb", "caffe", "google", "skimage"}  # the last two come with pycaffe
    for path in [
        *(ROOT / "python_layers").rglob("*.py"),
        ROOT / "examples/huber_loss.py",
        ROOT / "examples/score_face.py",
    ]:
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 6))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", None) or node.names[0].name
                assert module.split(".")[0] in allowed | sys.stdlib_module_names - {"dataclasses"}, path
