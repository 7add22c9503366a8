"""One ONNX file that carries its crop and input settings, its interval, its licence limits and a test vector."""

import io
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from d2c import stored
from d2c.devices import CPU
from d2c.engines import open_engine
from d2c.errors import UserError, require_extra
from d2c.files import replacing
from d2c.scoring.calibration import find_interval
from d2c.scoring.card import licence_limits
from d2c.scoring.model import Model
from d2c.serving.onnx_model import METADATA_KEY, OnnxForward
from python_layers.common import Array


def probe_face(size: int) -> Array:
    """The test vector's face, which any language can compute: (37 c + 3 y + 5 x) mod 256."""
    channel, y, x = np.ogrid[:3, :size, :size]
    face: Array = ((37 * channel + 3 * y + 5 * x) % 256).astype(np.uint8)
    return face


def _check_destination(model: Model, out: Path, replace: bool) -> None:
    """Only an export of the same model is replaced unasked: any other may be the last copy of its model."""
    if out.suffix != ".onnx":
        raise UserError(f"{out} must end in .onnx")
    if replace or not out.exists():
        return
    try:
        is_same = OnnxForward(out).metadata["model"] == model.digest
    except UserError:
        is_same = False
    if not is_same:
        raise UserError(f"{out} exists and is not an export of this model. Choose another --out, or add --replace.")


def _trace(model: Model, images: Array) -> Any:
    import onnx
    import torch

    from d2c.engines.torch.inference import Traceable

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
    return onnx.load_from_string(graph.getvalue())


def export_onnx(model: Model, out: Path, replace: bool = False, with_interval: bool = True) -> None:
    require_extra("torch", "export")
    _check_destination(model, out, replace)
    estimator = model.open(open_engine("torch", CPU))
    interval = find_interval(model, estimator) if with_interval else None
    images = estimator.prepare([probe_face(estimator.framing.size)])
    outputs = estimator.forward(images)
    # The paths of the training data, and the faces seen, are nobody else's business.
    metadata = {name: model.metadata[name] for name in ("dataset", "split", "input", "ages")} | {
        "profile": model.profile,
        "model": model.digest,
        "licence_limits": licence_limits(model),
        "interval": interval and asdict(interval),
        "test_vector": {
            "input_corner": images[0, :, 0, 0].tolist(),
            "input_mean": float(images.mean()),
            "outputs": {name: values.ravel().tolist() for name, values in outputs.items()},
        },
    }
    exported = _trace(model, images)
    exported.metadata_props.add(key=METADATA_KEY, value=stored.dump("export", metadata))
    with replacing(out) as scratch:
        scratch.write_bytes(exported.SerializeToString())
        actual = OnnxForward(scratch)(images)
        if not all(np.allclose(actual[name].ravel(), outputs[name].ravel(), 1e-3, 1e-2) for name in outputs):
            raise UserError(f"the export of {model.weights} does not give the model's own outputs; nothing was written")
