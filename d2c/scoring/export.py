"""A model to hand on: one ONNX file, or a caffemodel with its deploy net. Neither tells of a path or a face."""

import io
import tempfile
import warnings
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from d2c import stored
from d2c.caffe.prototxt import format_prototxt, is_python
from d2c.caffe.schema import Message, NetParameter
from d2c.caffe.weights import read_binary, to_blob
from d2c.devices import CPU
from d2c.engines import open_engine
from d2c.errors import UserError, require_extra
from d2c.files import replacing, write_file
from d2c.runs.compact import pack, round_weights
from d2c.scoring.calibration import find_interval, stored_interval
from d2c.scoring.card import licence_limits
from d2c.scoring.model import Model
from d2c.serving.interval import Interval
from d2c.serving.onnx_model import METADATA_KEY, OnnxForward
from python_layers.common import Array
from python_layers.lineage import encode_metadata


def probe_face(size: int) -> Array:
    """The test vector's face, which any language can compute: (37 c + 3 y + 5 x) mod 256."""
    channel, y, x = np.ogrid[:3, :size, :size]
    face: Array = ((37 * channel + 3 * y + 5 * x) % 256).astype(np.uint8)
    return face


def _check_destination(model: Model, out: Path, replace: bool) -> None:
    """Only an export of the same model is replaced unasked: any other may be the last copy of its model."""
    if replace or not out.exists():
        return
    try:
        metadata = OnnxForward(out).metadata if out.suffix == ".onnx" else Model(out).metadata
    except UserError:
        metadata = {}
    if metadata.get("model") != model.digest:
        raise UserError(f"{out} exists and is not an export of this model. Choose another --out, or add --replace.")


def _public_caffemodel(model: Model, interval: Interval | None) -> Message:
    """The paths of the training data, and the faces seen, are nobody else's business."""
    private: dict[str, Any] = {"data": "", "seen": None}
    metadata = model.metadata | private
    metadata.update(model=model.digest, interval=interval and asdict(interval), starts=model.starts)
    metadata["ancestors"] = [training | private for training in metadata["ancestors"]]
    trained = read_binary(model.weights, NetParameter)
    public = NetParameter(name=trained.name, layer=[one for one in trained.layer if not is_python(one, "SeenFaces")])
    for layer in public.layer:
        if is_python(layer, "PairData"):
            layer.python_param.ClearField("param_str")
            layer.ClearField("blobs")
            layer.blobs.extend(map(to_blob, [np.zeros(1), encode_metadata(metadata)]))
    return public


def _trace(model: Model, images: Array, fold: bool) -> Any:
    """`fold` merges each BatchNorm into its convolution's weights."""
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
            do_constant_folding=fold,
            dynamo=False,
        )
    return onnx.load_from_string(graph.getvalue())


def _to_onnx(model: Model, running: Model, interval: Interval | None) -> tuple[Any, Array, dict[str, Array]]:
    """The ONNX model, with its test vector's input and outputs. `running` is `model`, perhaps with rounded weights."""
    estimator = running.open(open_engine("torch", CPU))
    images = estimator.prepare([probe_face(estimator.framing.size)])
    outputs = estimator.forward(images)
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
    exported = _trace(running, images, fold=running is model)
    exported.metadata_props.add(key=METADATA_KEY, value=stored.dump("export", metadata))
    return exported, images, outputs


def _to_compact_onnx(model: Model, interval: Interval | None) -> tuple[Any, Array, dict[str, Array]]:
    caffemodel = _public_caffemodel(model, interval)
    quantised = round_weights(caffemodel)
    with tempfile.TemporaryDirectory() as folder:
        rounded = Path(folder, "rounded.caffemodel")
        rounded.write_bytes(caffemodel.SerializeToString())
        exported, images, outputs = _to_onnx(model, Model(rounded), interval)
    pack(exported, caffemodel, quantised)
    return exported, images, outputs


def _write_onnx(model: Model, out: Path, interval: Interval | None, compact: bool) -> None:
    exported, images, outputs = _to_compact_onnx(model, interval) if compact else _to_onnx(model, model, interval)
    with replacing(out) as scratch:
        scratch.write_bytes(exported.SerializeToString())
        actual = OnnxForward(scratch)(images)
        if not all(np.allclose(actual[name].ravel(), outputs[name].ravel(), 1e-3, 1e-2) for name in outputs):
            raise UserError(f"the export of {model.weights} does not give the model's own outputs; nothing was written")


def _interval(model: Model, engine: str | None) -> Interval | None:
    """No engine is opened for a model that is calibrated already."""
    if interval := stored_interval(model):
        return interval
    with closing(model.open(model.choose_engine(engine, CPU))) as estimator:
        return find_interval(model, estimator)


def export(
    model: Model, out: Path, replace: bool = False, with_interval: bool = True, compact: bool = False
) -> list[Path]:
    """`out` ends in .onnx or .caffemodel. Returns the files that were written."""
    if out.suffix not in (".onnx", ".caffemodel") or (compact and out.suffix != ".onnx"):
        raise UserError(f"{out} must end in .onnx{'' if compact else ' or .caffemodel'}")
    _check_destination(model, out, replace)
    if out.suffix == ".onnx":
        require_extra("torch", "export")
        _write_onnx(model, out, _interval(model, "torch") if with_interval else None, compact)
        return [out]
    deploy, text = out.with_name(f"{out.stem}_deploy.prototxt"), format_prototxt(model.net)
    if deploy.exists() and deploy.read_bytes() != text.encode() and not replace:
        raise UserError(f"{deploy} exists and is not this model's net. Choose another --out, or add --replace.")
    write_file(out, _public_caffemodel(model, _interval(model, None) if with_interval else None).SerializeToString())
    write_file(deploy, text)
    return [out, deploy]
