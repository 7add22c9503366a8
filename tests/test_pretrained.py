"""Converted ImageNet trunks in real Caffe, against the original weights run as torchvision defines ResNets."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from support import d2c, in_caffe, relative_error

from d2c.errors import UserError
from d2c.nets.pretrained import download


def original_features(tensors, x):
    def conv_norm(x, conv, norm, stride):
        weight = tensors[f"{conv}.weight"]
        statistics = (tensors[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *statistics)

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


@pytest.mark.parametrize("trunk", ["resnet18", "resnet50"])
def test_converted_features_match_the_originals(caffe, paper, tmp_path, trunk):
    try:
        tensors = load_file(download(f"timm/{trunk}.a1_in1k"))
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
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    assert relative_error(np.array(features), original_features(tensors, (rgb - mean) / std).numpy()) < 1e-4
