"""Pretrained weights from timm's ResNets and CLIP's, as blobs for our trunks of the same layer names."""

from pathlib import Path

import numpy as np

from d2c.caffe.schema import Message
from d2c.caffe.weights import Weights
from d2c.errors import UserError, require_extra


def is_clip(model: str) -> bool:
    return "_clip" in model


def download(model: str) -> Path:
    require_extra("pretrained", "a pretrained trunk")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    file = "open_clip_model.safetensors" if is_clip(model) else "model.safetensors"
    try:
        cached = try_to_load_from_cache(model, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(model, file))
    except Exception as error:  # the hub's client raises its transport's own types
        raise UserError(
            f"could not download {model} from huggingface.co ({error}). Fetch its {file} "
            "elsewhere and name it with --weights."
        ) from error


def convert(path: Path, net: Message) -> Weights:
    require_extra("pretrained", "reading a .safetensors file")
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        tensors = {name.removeprefix("visual."): tensor for name, tensor in load_file(path).items()}
    except SafetensorError as error:
        raise UserError(f"{path} is not a whole safetensors file ({error})") from error
    weights: Weights = {}
    try:
        for layer in net.layer:
            name = layer.name
            if layer.type == "Convolution":
                kernels = tensors[f"{name}.weight"]
                weights[name] = [kernels[:, ::-1] if layer.bottom[0] == "data" else kernels]  # RGB to BGR
            elif layer.type == "BatchNorm":
                # Caffe keeps running sums and their count; start from the count at which they settle.
                count = np.array([1 / (1 - layer.batch_norm_param.moving_average_fraction)], np.float32)
                weights[name] = [
                    tensors[f"{name}.running_mean"] * count,
                    tensors[f"{name}.running_var"] * count,
                    count,
                ]
                weights[f"{name}_scale"] = [tensors[f"{name}.weight"], tensors[f"{name}.bias"]]
    except KeyError as error:
        raise UserError(f"{path} has no tensor {error}; it is not for this trunk") from error
    return weights
