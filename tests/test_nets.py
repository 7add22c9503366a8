"""The generated nets against the papers, in real Caffe."""

from itertools import pairwise

import pytest
from support import ROOT, d2c, in_caffe, refusal

from d2c.caffe.prototxt import format_prototxt, read_solver
from d2c.datasets.build import BuildSettings, build_dataset
from d2c.datasets.synthetic import write_synthetic_source
from d2c.nets.committed import committed_files
from d2c.nets.generate import training_net
from d2c.nets.heads import HEADS
from d2c.nets.trunks import TRUNKS
from d2c.spec.fields import DataFacts
from d2c.spec.resolve import resolve_with_facts


def test_committed_prototxts_are_the_generators():
    committed = {path.name: path.read_text() for path in (ROOT / "prototxt").iterdir()}
    assert committed == committed_files(), "run: python tools/make_prototxt.py --committed"


def test_the_committed_solver_has_the_papers_recipe():
    solver = read_solver(ROOT / "prototxt/d2c_solver.prototxt")
    recipe = (solver.base_lr, solver.momentum, solver.weight_decay, solver.gamma)
    assert recipe == pytest.approx((1e-3, 0.9, 5e-4, 0.1))
    assert '"batch": 256' in (ROOT / solver.net).read_text()


@pytest.mark.parametrize(
    ("net", "trunk", "given", "lr"),
    [
        ("best", "clip_resnet50", {}, 0.0002),
        ("best", "clip_resnet50", {"weights": "ready"}, pytest.approx(0.00004)),
        ("best", "clip_resnet50", {"weights": "clip.safetensors"}, 0.0002),
        ("best", "clip_resnet50", {"weights": "ready", "lr": 0.001}, 0.001),
        ("best", "resnet18", {}, 0.004),
        ("best", "resnet18", {"lr": 0.02}, 0.02),
        ("best", "vgg16", {}, 0.001),
        ("d2c", "resnet18", {}, 0.001),
    ],
)
def test_only_best_on_a_pretrained_trunk_takes_that_trunks_lr(net, trunk, given, lr):
    assert resolve_with_facts({"net": net, "trunk": trunk, **given}, DataFacts("", 21, 60, 640, 64)).solver.lr == lr


@pytest.mark.parametrize(("faces", "given", "cap"), [(6400, {}, 400), (320, {}, 100), (320, {"epochs": 2}, 10)])
def test_best_trains_on_few_faces_for_more_than_its_epochs(faces, given, cap):
    assert resolve_with_facts({"net": "best", **given}, DataFacts("", 21, 60, faces, 64)).schedule.max_iter == cap


def small_net(small, **settings):
    spec = resolve_with_facts({"data": small, "profile": "small", **settings}, DataFacts("", 5, 80, 100, 0))
    return format_prototxt(training_net(spec))


def conv(inputs, outputs, kernel):
    return inputs * outputs * kernel**2


def dense(*widths):
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))


ALEXNET_CONVS = conv(3, 96, 11) + conv(48, 256, 5) + conv(256, 384, 3) + conv(192, 384 + 256, 3) + 96 + 2 * (256 + 384)
ROOT_NET, RANK = ALEXNET_CONVS + dense(256 * 6 * 6, 4096, 4096), dense(384 * 6 * 6, 4096, 4096, 1)
CHL = ROOT_NET + dense(4096, 62, 1)
D2C_SHAPES = {"data": [3, 227, 227], "conv1": [96, 55, 55], "conv4": [384, 13, 13], "pool5": [256, 6, 6]}
WRN = conv(3, 16, 3) + 2 * 512
for before, width in ((16, 128), (128, 256), (256, 512)):
    WRN += conv(before, width, 3) + conv(before, width, 1) + 3 * conv(width, width, 3) + 2 * (before + 3 * width)
# The published ImageNet counts, less the layers that depend on the input size or the classes.
ITO = {
    "alexnet64": (ALEXNET_CONVS + dense(256, 4096, 4096), 4096, {"conv1": [96, 14, 14], "pool5": [256, 1, 1]}),
    "vgg16": (138_357_544 - dense(25088, 4096, 4096, 1000) + dense(2048, 4096, 4096), 4096, {"pool5": [512, 2, 2]}),
    "resnet152": (60_192_808 - dense(2048, 1000), 2048, {"layer3.35": [1024, 4, 4], "layer4.2": [2048, 2, 2]}),
    "wrn16_8": (WRN, 512, {"stage1.1": [128, 64, 64], "stage3.1": [512, 16, 16]}),
}
ITO_OUTPUTS = {"age_cls": 101, "age_reg": 1, "gender_cls": 2, "gender_reg": 1}
CASES = [
    ("d2c", "alexnet", 130_534_910, D2C_SHAPES | {"rank_pool1": [384, 6, 6], "chl": [62]}),
    ("d2c_gender", "alexnet", CHL + RANK + dense(4096, 2), D2C_SHAPES),
    ("base", "alexnet", ROOT_NET + dense(4096, 1), D2C_SHAPES),
    *((net, "alexnet", CHL, D2C_SHAPES | {"chl": [62]}) for net in ("base_aug", "chl", "chl_l2")),
    *((net, "alexnet", ROOT_NET + dense(4096, 62), D2C_SHAPES | {"age_prob": [62]}) for net in ("clc", "ldl")),
    *(
        (net, trunk, count + dense(width, outputs), shapes | {"data": [3, 64, 64]})
        for trunk, (count, width, shapes) in ITO.items()
        for net, outputs in ITO_OUTPUTS.items()
    ),
    ("dmtl", "wrn16_8", WRN + dense(512, 3), ITO["wrn16_8"][2]),
]
STEP = """
solver = caffe.get_solver("solver.prototxt")
net = solver.net
first = net.params["conv1" if "conv1" in net.params else "conv1_1"][0]
solver.step(1)
learnt = [layer for layer in net.layers if layer.type not in ("Python", "BatchNorm")]
answer({"count": sum(blob.count for layer in learnt for blob in layer.blobs),
        "shapes": {name: blob.data.shape[1:] for name, blob in net.blobs.items()},
        "update": float(np.abs(first.diff).sum())})
"""


@pytest.fixture(scope="session")
def morph_ages(tmp_path_factory):
    """A paper-profile dataset with MORPH II's ages, 16 to 77."""
    labels = write_synthetic_source(tmp_path_factory.mktemp("morph"), 20)
    rows = (f"face_{n:05d}.jpg,{16 + 61 * n // 19},{'mf'[n % 2]}\n" for n in range(20))
    labels.write_text("path,age,gender\n" + "".join(rows))
    return build_dataset(labels, labels.parent / "data", BuildSettings(aligned=True, synthetic=True)).folder


@pytest.mark.parametrize(("net", "trunk", "count", "shapes"), CASES, ids=[f"{c[0]}-{c[1]}" for c in CASES])
def test_paper_net_takes_a_step_and_has_the_papers_size(caffe, morph_ages, tmp_path, net, trunk, count, shapes):
    d2c(f"make-prototxt --net {net} --trunk {trunk} --batch-size 2 --whole --data", morph_ages, "--out", tmp_path)
    (tmp_path / "snapshots").mkdir()
    found = in_caffe(STEP, tmp_path)
    assert found["count"] == count
    assert {name: found["shapes"][name] for name in shapes} == shapes
    assert 0 < found["update"] < float("inf")


def test_any_head_builds_on_any_trunk(caffe, small):
    pairs = [
        (head, trunk) for head in HEADS for trunk in TRUNKS if head == "d2c_gender" or trunk in ("vgg16", "wrn16_8")
    ]
    nets = [small_net(small, net=head, trunk=trunk, batch_size=2) for head, trunk in pairs]
    script = 'answer([all(np.isfinite(v).all() for v in load(text).forward().values()) for text in given["nets"]])'
    assert in_caffe(script, nets=nets) == [True] * len(pairs)


def test_one_tower_has_the_gradients_of_two_shared_towers_under_eq_9(caffe, small):
    alpha, beta = 0.7, 0.9
    text = small_net(small, alpha=alpha, beta=beta, batch_size=8, dropout=0)
    script = """
from caffe.proto import caffe_pb2
from google.protobuf import text_format
text = given["net"]
caffe.set_random_seed(3)
one = load(text)
one.forward()
one.backward()
ages = one.blobs["true_age"].data[:, 0]

# Two literal towers, and Eq. 9 from stock layers alone. AbsVal and Reduction sum over the 4 pairs.
two = caffe_pb2.NetParameter()
def add(kind, name, bottoms, extra=""):
    layer = two.layer.add(name=name, type=kind, bottom=bottoms, top=[name])
    text_format.Merge(extra, layer)
    return name
def given_blob(name, value):
    inputs[name] = value
    return add("Input", name, [], "input_param { shape { %s } }" % " ".join("dim: %d" % n for n in value.shape))
def l1(name, x, target, weight):
    bottoms = [x, given_blob(name + "_target", target)]
    gap = add("Eltwise", name + "_gap", bottoms, "eltwise_param { coeff: 1 coeff: -1 }")
    add("Reduction", name, [add("AbsVal", name + "_abs", [gap])], "loss_weight: %r" % (weight / 4))
inputs = {}
for tower, half in (("i", slice(0, 4)), ("j", slice(4, 8))):
    given_blob("data" + tower, one.blobs["data"].data[half])
    for layer in text_format.Parse(text, caffe_pb2.NetParameter()).layer:
        if layer.type in ("Python", "Power", "Silence"):
            continue
        copy = two.layer.add()
        copy.CopyFrom(layer)
        copy.name += tower
        copy.bottom[:], copy.top[:] = [b + tower for b in layer.bottom], [t + tower for t in layer.top]
        for index, param in enumerate(copy.param):
            param.name = "%s_%d" % (layer.name, index)
    labels = ages[half, None] - 5 + 1
    l1("age" + tower, "age_output" + tower, labels, 1)
    l1("cumulative" + tower, "chl" + tower, np.arange(1, 77) <= labels, given["alpha"])
older = (ages[:4] > ages[4:]) + 0.5 * (ages[:4] == ages[4:])
margin = add("Eltwise", "margin", ["crli", "crlj"], "eltwise_param { coeff: 1 coeff: -1 }")
add("SigmoidCrossEntropyLoss", "rank", [margin, given_blob("older", older[:, None])], "loss_weight: %r" % given["beta"])
two = load(str(two))
names = [name for name in one.params if name + "i" in two.params]
for name in names:
    for mine, theirs in zip(one.params[name], two.params[name + "i"]):
        theirs.data[...] = mine.data
for name, value in inputs.items():
    two.blobs[name].data[...] = value
two.forward()
two.backward()
# Eq. 9 is per pair and our loss is per face: half of it.
answer({name: np.linalg.norm(2 * one.params[name][0].diff - two.params[name + "i"][0].diff)
              / np.linalg.norm(two.params[name + "i"][0].diff) for name in names})
"""
    errors = in_caffe(script, net=text, alpha=alpha, beta=beta)
    assert len(errors) == 12 and max(errors.values()) < 1e-4


def test_settings_that_a_net_lacks_are_refused(small, tmp_path):
    assert "has no beta" in refusal("make-prototxt --net chl --beta 1 --data", small, "--out", tmp_path)
    assert "choose from" in refusal("make-prototxt --net d2d --data", small, "--out", tmp_path)
    assert "even" in refusal("make-prototxt --batch-size 7 --data", small, "--out", tmp_path)


def test_edited_prototxts_are_not_overwritten(small, tmp_path):
    d2c("make-prototxt --data", small, "--out", tmp_path)
    (tmp_path / "solver.prototxt").write_text("# mine")
    assert "--force" in refusal("make-prototxt --data", small, "--out", tmp_path)
    assert (tmp_path / "solver.prototxt").read_text() == "# mine"
    (tmp_path / "own").mkdir()
    (tmp_path / "own/huber_loss.py").write_text("# mine")
    options = ("--net", ROOT / "examples/my_net.py", "--data", small, "--out", tmp_path / "own")
    assert "huber_loss.py exists and differs" in refusal("make-prototxt", *options)
