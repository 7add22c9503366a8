"""The later losses in examples/baselines, in real Caffe, against their equations under PyTorch's autograd."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import ROOT, d2c, d2c_json, in_caffe, relative_error

from d2c.runs.folder import RunFolder
from d2c.studies.definition import read_definition

pytestmark = pytest.mark.usefixtures("caffe")
METHODS = read_definition(ROOT / "examples/study.toml").methods
TRUNK = ("--trunk", ROOT / "examples/my_trunk.py")
STEP = """
sys.path.insert(0, ".")
net = caffe.Net("train_val.prototxt", caffe.TRAIN)
net.params["logits"][1].data[...] = np.random.RandomState(0).randn(*net.params["logits"][1].data.shape)
net.forward()
net.backward()
loss = sum(weight * float(net.blobs[name].data) for name, weight in net.blob_loss_weights.items() if weight)
answer([loss, net.blobs["logits"].diff, *(net.blobs[name].data for name in ("logits", "true_age", "age"))])
"""


def coral(logits, true, ages):
    older = (true > ages[:-1]).double()
    loss = -(older * F.logsigmoid(logits) + (1 - older) * F.logsigmoid(-logits)).sum(1).mean()
    return loss, ages[0] + (logits.sigmoid() > 0.5).sum(1)


def mean_variance(logits, true, ages):
    p = logits.softmax(1)
    mean = p @ ages
    variance = (p * (ages - mean[:, None]) ** 2).sum(1)
    softmax_loss = F.cross_entropy(logits, (true[:, 0] - ages[0]).long())
    return softmax_loss + 0.2 * ((mean - true[:, 0]) ** 2).mean() / 2 + 0.05 * variance.mean(), mean


def dldl_v2(logits, true, ages):
    target, mean = (-((ages - true) ** 2) / (2 * 2**2)).softmax(1), logits.softmax(1) @ ages
    return F.kl_div(logits.log_softmax(1), target, reduction="batchmean") + (mean - true[:, 0]).abs().mean(), mean


@pytest.mark.parametrize(
    ("name", "equation"), [("CORAL", coral), ("Mean-variance", mean_variance), ("DLDL-v2", dldl_v2)]
)
def test_loss_gradient_and_age_are_the_equations(small, tmp_path, name, equation):
    d2c(
        "make-prototxt --batch-size 8 --set ages=[0,90] --data",
        small,
        "--out",
        tmp_path,
        *TRUNK,
        "--net",
        ROOT / METHODS[name].settings["net"],
    )
    loss, gradient, logits, true, age = in_caffe(STEP, tmp_path)
    logits = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    expected_loss, expected_age = equation(logits, torch.tensor(true).double(), torch.arange(91.0).double())
    expected_loss.backward()
    assert loss == pytest.approx(expected_loss.item(), rel=1e-4)
    assert relative_error(gradient, logits.grad.numpy()) < 1e-4
    assert relative_error(age, expected_age.detach().numpy()) < 1e-4


def test_an_expectation_trains_alike_on_both_engines_and_exports(small, tmp_path):
    command = (
        "train --max-iter 8 --batch-size 8 --set dropout=0 --data",
        small,
        *TRUNK,
        "--net",
        ROOT / METHODS["Mean-variance"].settings["net"],
    )
    d2c(*command, "--out", tmp_path / "start")
    losses = []
    for engine in ("caffe", "torch"):
        d2c(*command, "--weights", tmp_path / "start", "--engine", engine, "--out", tmp_path / engine)
        losses.append([step.outputs["loss"] for step in RunFolder(tmp_path / engine).read_curves().steps])
    np.testing.assert_allclose(*losses, rtol=1e-3)
    d2c("export", tmp_path / "caffe", "--out", tmp_path / "model.onnx")
    faces = sorted(small.parent.glob("synthetic_faces/*.jpg"))[:3]
    exported, original = (d2c_json("predict --aligned", tmp_path / model, *faces) for model in ("model.onnx", "caffe"))
    assert [face["age"] for face in exported] == pytest.approx([face["age"] for face in original], rel=1e-3)
