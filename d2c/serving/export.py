"""One ONNX file that carries its crop and input settings, its interval and a test vector."""

import io
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np

from d2c.devices import CPU
from d2c.errors import UserError, require_extra
from d2c.files import replacing
from d2c.scoring.evaluation import find_interval
from d2c.scoring.model import Model
from d2c.serving.estimator import Estimator
from d2c.serving.onnx_model import METADATA_KEY, OnnxForward
from python_layers.common import Array, dump_stored


def probe_face(size: int) -> Array:
    """The test vector's face, which any language can compute: (37 c + 3 y + 5 x) mod 256."""
    channel, y, x = np.ogrid[:3, :size, :size]
    face: Array = ((37 * channel + 3 * y + 5 * x) % 256).astype(np.uint8)
    return face


def export_onnx(model: Model, out: Path) -> None:
    require_extra("torch", "export")
    import onnx
    import torch

    from d2c.engines.torch.engine import TorchEngine
    from d2c.engines.torch.inference import Traceable

    if out.suffix != ".onnx":
        raise UserError(f"{out} must end in .onnx")
    estimator = model.open(TorchEngine(CPU))
    face = probe_face(estimator.framing.size)
    images = estimator.prepare([face])
    outputs = estimator.forward(images)
    interval = find_interval(model, estimator)
    graph = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracing exporter is deprecated, but needs no further package
        torch.onnx.export(
            Traceable(model.net, model.weights),
            (torch.from_numpy(images),),
            graph,  # type: ignore[arg-type]
            input_names=["data"],
            output_names=model.outputs,
            dynamic_axes={name: {0: "faces"} for name in ["data", *model.outputs]},
            opset_version=17,
            dynamo=False,
        )
    exported = onnx.load_from_string(graph.getvalue())
    # The path of the training data is nobody else's business.
    about = {name: value for name, value in model.about.items() if name != "data"} | {
        "interval": interval and asdict(interval),
        "test_vector": {
            "input_corner": images[0, :, 0, 0].tolist(),
            "input_mean": float(images.mean()),
            "outputs": {name: values.ravel().tolist() for name, values in outputs.items()},
        },
    }
    onnx.helper.set_model_props(exported, {METADATA_KEY: dump_stored(about)})
    with replacing(out) as scratch:
        scratch.write_bytes(exported.SerializeToString())
        actual = Estimator(OnnxForward(scratch), about).forward(images)
        if not all(np.allclose(actual[name].ravel(), outputs[name].ravel(), 1e-3, 1e-2) for name in outputs):
            raise UserError(f"the export of {model.weights} does not give the model's own outputs; nothing was written")
