"""`d2c python` puts this folder on the path, so Python runs this file as it starts.

It waits for the script's own `import caffe`, before which scripts set variables such as GLOG_minloglevel.
"""

import importlib.util
import os
import sys

# Taken out, so that a `caffe` binary that the script starts keeps its own device.
_DEVICE = os.environ.pop("D2C_PYCAFFE_DEVICE", None)
_ASKED = bool(os.environ.pop("D2C_PYCAFFE_ASKED", ""))


class _AdaptAfterImport:
    def find_spec(self, name, path=None, target=None):
        if name != "caffe":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_adapt(caffe):
                from python_layers.pycaffe import adapt

                load(caffe)
                adapt(caffe, _DEVICE, _ASKED)

            spec.loader.exec_module = load_and_adapt
        return spec


sys.meta_path.insert(0, _AdaptAfterImport())
