"""Inference and timing on pycaffe, for the library, which cannot import Caffe.

Reads the net and then batches from standard input, and answers each batch with the net's outputs.
"""

import os
import signal
import sys
import tempfile
import time

import numpy as np

from python_layers.wire import receive, send


def serve(weights: str, device: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the library, which then closes our input
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a layer that prints must not corrupt the answers
    import caffe
    from caffe.proto import caffe_pb2

    if device != "cpu":
        caffe.set_device(int(device))
        caffe.set_mode_gpu()
    # The net comes in binary, which keeps fields that the library's schema lacks.
    definition = caffe_pb2.NetParameter.FromString(receive(sys.stdin.buffer)["net"].tobytes())
    with tempfile.NamedTemporaryFile("w", suffix=".prototxt") as file:
        file.write(str(definition))
        file.flush()
        net = caffe.Net(file.name, caffe.TEST, weights=weights)
    while True:
        request = receive(sys.stdin.buffer)
        if not request:
            return
        images = request.pop("images")
        started = time.perf_counter()
        net.blobs[net.inputs[0]].reshape(*images.shape)
        net.blobs[net.inputs[0]].data[...] = images
        net.forward()
        outputs = {name: net.blobs[name].data for name in request}
        send(answers, dict(outputs, seconds=np.array([time.perf_counter() - started])))


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2])
