"""Features of faces from CLIP's frozen ViT-B/16 (Radford et al.), which Caffe cannot run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor
from tqdm import tqdm

from d2c.faces.framing import whole_image
from d2c.faces.images import read_image
from d2c.nets.trunks import CLIP_MEAN, CLIP_STD

MODEL = "timm/vit_base_patch16_clip_224.openai"
SIDE, PATCH, HEADS = 144, 16, 12
BLOCKS_READ = (8, 10, 12)
_BATCH = 16
_QUICK_GELU = 1.702


def _gelu_factor(name: str) -> float:
    """CLIP's activation is silu(1.702 x) / 1.702. Both factors go into the weights around it."""
    if ".c_fc." in name:
        return _QUICK_GELU
    return 1 / _QUICK_GELU if name.endswith("c_proj.weight") else 1


class Transformer:
    """Works in bf16, on images smaller than the 224 pixels that it was trained on."""

    def __init__(self) -> None:
        tensors = load_file(hf_hub_download(MODEL, "open_clip_model.safetensors"))
        self.weights = {
            name.removeprefix("visual."): (_gelu_factor(name) * tensor.float()).bfloat16()
            for name, tensor in tensors.items()
            if name.startswith("visual.")
        }
        places = tensors["visual.positional_embedding"].float()
        grid = places[1:].T.unflatten(1, (224 // PATCH, -1))[None]
        grid = F.interpolate(grid, SIDE // PATCH, mode="bicubic", antialias=True)
        self.places = torch.cat([places[:1], grid[0].flatten(1).T]).bfloat16()

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _linear(self, prefix: str, x: Tensor) -> Tensor:
        return F.linear(x, self.weights[f"{prefix}weight"], self.weights[f"{prefix}bias"])

    def _block(self, name: str, x: Tensor) -> Tensor:
        projected = self._linear(f"{name}.attn.in_proj_", self._norm(f"{name}.ln_1", x))
        queries, keys, values = projected.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        x = x + self._linear(f"{name}.attn.out_proj.", attended)
        hidden = self._linear(f"{name}.mlp.c_fc.", self._norm(f"{name}.ln_2", x))
        return x + self._linear(f"{name}.mlp.c_proj.", F.silu(hidden, inplace=True))

    @torch.inference_mode()
    def __call__(self, faces: Tensor) -> Tensor:
        """From BGR bytes to the class token and the mean of the other tokens, at each block that is read."""
        mean, std = torch.tensor([CLIP_MEAN, CLIP_STD])[..., None, None]
        images = ((faces - mean) / std).flip(1).bfloat16()
        patches = F.conv2d(images, self.weights["conv1.weight"], stride=PATCH).flatten(2).mT
        x = torch.cat([self.weights["class_embedding"].expand(len(faces), 1, -1), patches], 1)
        x, read = self._norm("ln_pre", x + self.places), []
        for block in range(max(BLOCKS_READ)):
            x = self._block(f"transformer.resblocks.{block}", x)
            if block + 1 in BLOCKS_READ:
                read += [x[:, 0].float(), x[:, 1:].float().mean(1)]
        return torch.cat(read, 1)


def features_of(files: Sequence[Path], cache: Path, part: int = 1000) -> Tensor:
    """A row for each file. Each finished part is kept in `cache`, so that a second call goes on from there."""
    cache.mkdir(parents=True, exist_ok=True)
    transformer, parts = Transformer(), []
    for start in tqdm(range(0, len(files), part), desc=f"features of {cache.name}"):
        path, own = cache / f"{start}.pt", files[start : start + part]
        if not path.exists():
            faces = torch.from_numpy(np.stack([whole_image(read_image(file), SIDE) for file in own]))
            features = torch.cat([transformer(batch) for batch in faces.split(_BATCH)])
            torch.save(features.half(), path.with_suffix(".part"))
            path.with_suffix(".part").replace(path)
        parts.append(torch.load(path))
    return torch.cat(parts)
