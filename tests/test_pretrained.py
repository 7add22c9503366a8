"""Converted trunks in real Caffe, against the original weights run as torchvision and CLIP define their ResNets."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from support import d2c, in_caffe, refusal, relative_error

from d2c.caffe.weights import read_weights
from d2c.errors import UserError
from d2c.nets.pretrained import download
from d2c.runs.weights import find_weights

IMAGENET = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]
CLIP = [[0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]]


def conv_and_norm(tensors, x, conv, norm, stride=1):
    weight = tensors[f"{conv}.weight"].float()
    statistics = (tensors[f"{norm}.{name}"].float() for name in ("running_mean", "running_var", "weight", "bias"))
    return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *statistics)


def clip_features(tensors, x):
    tensors = {name.removeprefix("visual."): tensor for name, tensor in tensors.items()}
    conv_norm = partial(conv_and_norm, tensors)
    for n, stride in ((1, 2), (2, 1), (3, 1)):
        x = conv_norm(x, f"conv{n}", f"bn{n}", stride).relu()
    x = F.avg_pool2d(x, 2)
    for block in sorted({name[:8] for name in tensors if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        y = conv_norm(x, f"{block}.conv1", f"{block}.bn1").relu()
        y = F.avg_pool2d(conv_norm(y, f"{block}.conv2", f"{block}.bn2").relu(), stride)
        if block.endswith(".0"):
            x = conv_norm(F.avg_pool2d(x, stride), f"{block}.downsample.0", f"{block}.downsample.1")
        x = (x + conv_norm(y, f"{block}.conv3", f"{block}.bn3")).relu()
    return x.mean((2, 3))


def timm_features(tensors, x):
    conv_norm = partial(conv_and_norm, tensors)
    x = F.max_pool2d(conv_norm(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted({name[:8] for name in tensors if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = [1, stride, 1] if f"{block}.conv3.weight" in tensors else [stride, 1]
        y = x
        for n, step in enumerate(strides, 1):
            y = conv_norm(y.relu() if n > 1 else y, f"{block}.conv{n}", f"{block}.bn{n}", step)
        if f"{block}.downsample.0.weight" in tensors:
            x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return x.mean((2, 3))


@pytest.mark.parametrize(
    ("trunk", "model", "original_features", "normalisation"),
    [
        ("resnet18", "timm/resnet18.a1_in1k", timm_features, IMAGENET),
        ("resnet50", "timm/resnet50.a1_in1k", timm_features, IMAGENET),
        ("clip_resnet50", "timm/resnet50_clip.openai", clip_features, CLIP),
    ],
)
def test_converted_features_match_the_originals(caffe, paper, tmp_path, trunk, model, original_features, normalisation):
    try:
        tensors = load_file(download(model))
    except UserError as error:
        pytest.skip(str(error))
    d2c(f"make-prototxt --net best --trunk {trunk} --data", paper, "--out", tmp_path)
    script = """
from python_layers.preprocess import InputSpec, Views, fill_batch
net = caffe.Net("train_val.prototxt", caffe.TEST, weights="start.caffemodel")
net.forward()
source = net.layers[0].batches
keys, views = source.validating(0)
pixels = np.empty_like(net.blobs["data"].data)
fill_batch(pixels, [source.store.pixels(key) for key in keys], InputSpec(*source.spec[:2]), views)
answer([pixels, net.blobs["features"].data])
"""
    bgr, features = in_caffe(script, tmp_path)
    rgb = torch.tensor(bgr).flip(1) / 255
    mean, std = torch.tensor(normalisation)[..., None, None]
    assert relative_error(np.array(features), original_features(tensors, (rgb - mean) / std).numpy()) < 1e-4


def test_clips_first_layers_stay_as_they_are_on_both_engines(caffe, small, tmp_path):
    try:
        download("timm/resnet50_clip.openai")
    except UserError as error:
        pytest.skip(str(error))
    for engine in ("caffe", "torch"):
        d2c(f"train --net best --engine {engine} --max-iter 2 --batch-size 4 --data", small, "--out", tmp_path / engine)
        before, after = (read_weights(find_weights(tmp_path / engine / name)) for name in ("start.caffemodel", ""))
        changed = {name for name in before if not all(map(np.array_equal, before[name], after[name], strict=True))}
        assert {"layer2.0.conv1", "layer2.0.bn1", "layer4.2.conv3"} <= changed
        assert not [name for name in changed if name.startswith(("conv", "bn", "layer1"))]


def test_weights_of_another_trunk_are_refused_where_layers_would_stay_random(trained, small, tmp_path):
    assert "--trunk" in refusal("make-prototxt --net best --data", small, "--weights", trained, "--out", tmp_path)
