"""Runs an exported model, with neither Caffe nor PyTorch."""

import os
from pathlib import Path

from d2c import stored
from d2c.errors import UserError
from d2c.machine import core_count
from python_layers.common import Array

METADATA_KEY = "d2c"


class OnnxForward:
    def __init__(self, path: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = core_count(), 3
        # Threads that spin while they wait would take the cores from the workers that cut the faces.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not path.is_file():
            raise UserError(f"{path} does not exist")
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no base class
            raise UserError(f"{path} is not a whole ONNX model ({error})") from error
        text = self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "")
        self.metadata = stored.parse("export", text, path)
        self._version = f"ONNX Runtime {onnxruntime.__version__} (CPU)"
        self.outputs = [output.name for output in self.session.get_outputs()]

    def version(self) -> str:
        return self._version

    def __call__(self, images: Array) -> dict[str, Array]:
        return dict(zip(self.outputs, self.session.run(None, {"data": images}), strict=True))

    def close(self) -> None:
        """The session is freed with this object."""
