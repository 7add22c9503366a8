"""Keeps OpenBLAS to one thread for a net that more would slow down.

Caffe convolves one face at a time. On small maps the threads then spend longer meeting than multiplying, and beside
any other busy program they wait a time slice at each meeting. The choice depends on the net alone, never on the
load, so that a resumed run repeats the same sums.
"""

import os

from d2c.caffe.schema import Message
from d2c.caffe.shapes import shaped_layers

# Multiplications per call. A second thread cost a sixth at 1.7 million, and gained a sixth at 5 million.
_WORTH_THREADS = 3e6


def thread_variables(net: Message, phase: int) -> dict[str, str]:
    layers = shaped_layers(net, phase)
    calls = sum(one.layer.convolution_param.group for one in layers if one.layer.type == "Convolution")
    products = [one for one in layers if one.layer.type in ("Convolution", "InnerProduct")]
    multiplications = sum(one.parameters * one.output.side**2 for one in products)
    # Behind another data layer than ours, the sizes are unknown.
    sizes_known = any(one.output.side > 1 for one in layers if not one.layer.bottom)
    if "OPENBLAS_NUM_THREADS" in os.environ or not sizes_known or multiplications >= _WORTH_THREADS * calls:
        return {}
    return {"OPENBLAS_NUM_THREADS": "1"}
