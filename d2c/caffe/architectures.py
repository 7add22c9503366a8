"""Which GPU architectures a CUDA build is compiled for. Each goes by its compute capability: 90 for an H100."""

import re
from collections.abc import Iterable, Sequence

from d2c.errors import UserError
from d2c.nvidia import Gpu

KNOWN = (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121)  # to CUDA 12.9
# Code for x.0 runs on every x.y, so these cover all from the V100 to Blackwell.
USUAL = (70, 80, 90, 100, 120)


def spelled(architectures: Iterable[int]) -> str:
    return ", ".join(f"{architecture // 10}.{architecture % 10}" for architecture in architectures)


def parse_architectures(words: Sequence[str]) -> list[int]:
    """Each is written 9.0, 90 or sm_90, and a word may hold several."""
    architectures = []
    for name in re.split(r"[,; ]+", " ".join(words).strip(",; ")):
        match = re.fullmatch(r"(?:sm_)?(\d+)\.?(\d)", name)
        if not match or (architecture := int(match[1] + match[2])) not in KNOWN:
            raise UserError(f"unknown GPU architecture {name!r}; choose from {spelled(KNOWN)}")
        architectures.append(architecture)
    return architectures


def architecture_for(gpu: Gpu) -> int:
    """A GPU newer than the compiler runs the PTX, which its driver compiles."""
    if gpu.architecture < KNOWN[0]:
        raise UserError(
            f"the {gpu.name} has compute capability {spelled([gpu.architecture])}, and CUDA 12 needs 5.0. "
            "Hide it with CUDA_VISIBLE_DEVICES, or build Caffe yourself with an older CUDA."
        )
    return max(known for known in KNOWN if known <= gpu.architecture)


def plan_architectures(named: Sequence[int], gpus: Sequence[Gpu], built: Sequence[int]) -> list[int]:
    """Those named, or else those present. What has been built stays, as other machines may share the cache."""
    wanted = named or [architecture_for(gpu) for gpu in gpus] or built or USUAL
    return sorted({*wanted, *built})


def nvcc_flags(architectures: Sequence[int]) -> str:
    """Machine code for each, and PTX for the oldest, which every later GPU can run. Caffe uses no newer feature."""
    ptx = f"compute_{min(architectures)}"
    targets = [f"sm_{architecture}" for architecture in architectures]
    return f"-gencode 'arch={ptx},code=[{','.join([*targets, ptx])}]'"
