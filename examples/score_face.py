"""Scores one aligned face with pycaffe: d2c python examples/score_face.py DEPLOY CAFFEMODEL PHOTO"""

import json
import sys

import caffe
import numpy as np
from caffe.proto import caffe_pb2

from python_layers.preprocess import InputSpec, centre_views, fill_batch

deploy, weights, photo = sys.argv[1:]
net = caffe.Net(deploy, caffe.TEST, weights=weights)

# The data layer left the input's size and mean in the caffemodel, as JSON with one byte to an element.
with open(weights, "rb") as file:
    layers = caffe_pb2.NetParameter.FromString(file.read()).layer
stored = next(layer.blobs[1].data for layer in layers if layer.python_param.layer == "PairData")
spec = InputSpec(**json.loads(bytes(map(int, stored)))["input"])

# load_image gives RGB from 0 to 1, and the nets take BGR from 0 to 255 with the channels first.
face = np.rint(255 * caffe.io.load_image(photo)).astype(np.uint8)[:, :, ::-1].transpose(2, 0, 1)
fill_batch(net.blobs["data"].data, [face], spec, centre_views(spec, 1))
net.forward()
print(f"age {net.blobs['age'].data.item():.2f}")
