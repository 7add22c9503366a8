"""Arguments that several commands share."""

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from d2c.devices import CPU
from d2c.spec.settings import parse_setting

if TYPE_CHECKING:
    from d2c.engines import Engine
    from d2c.serving.predictor import Predictor

PROFILES = ("paper", "small")


def at_least[Number: (int, float)](kind: type[Number], least: float) -> Callable[[str], Number]:
    def number(text: str) -> Number:
        value = kind(text)
        if not math.isfinite(value) or not least <= value < 2**31:
            raise ArgumentTypeError(f"must be from {least:g} up to 2^31, not {text}")
        return value

    return number


def one_gpu(text: str) -> int:
    if not text.isdigit():
        raise ArgumentTypeError("takes one GPU's number: Caffe cannot spread a net with Python layers over several")
    return int(text)


def add_engine(parser: ArgumentParser, gpu: bool = True) -> None:
    parser.add_argument(
        "--engine", choices=("caffe", "torch"), help="default: caffe, or the one that trained the model"
    )
    where = parser.add_mutually_exclusive_group()
    if gpu:
        where.add_argument("--gpu", dest="device", type=one_gpu, metavar="N", help="default: the first that works")
    where.add_argument("--cpu", dest="device", action="store_const", const=CPU, help="use no GPU")


def announce(engine: Engine | Predictor) -> None:
    """Every command that computes says what on. Standard output is kept for its results."""
    print(f"Using {engine.version()}", file=sys.stderr, flush=True)


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run", type=Path, metavar="RUN", help="a run, the folder that `caffe train` wrote to, a caffemodel, or `ready`"
    )


def add_bf16(parser: ArgumentParser) -> None:
    parser.add_argument("--bf16", action="store_true", help="train in mixed precision, on --engine torch")


def add_landmarks(parser: ArgumentParser) -> None:
    parser.add_argument("--landmarks", type=Path, metavar="FILE", help="dlib's 5- or 68-point model, or D2C_LANDMARKS")


# The flags that are short for --set KEY=VALUE.
_KEYS = {
    **{name: name for name in ("net", "trunk", "data", "split", "whole", "pairs", "weights", "seed")},
    **{name: f"loss.{name}" for name in ("alpha", "beta", "balance")},
    **{name: f"solver.{name}" for name in ("lr", "batch_size")},
    **{name: f"schedule.{name}" for name in ("max_iter", "window")},
}


def add_set(parser: ArgumentParser, help: str) -> None:
    parser.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help=help)


def add_net(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--net",
        help="d2c (default), base, base_aug, chl, chl_l2, clc, ldl, d2c_gender; Ito's age_cls, age_reg, gender_cls, "
        "gender_reg, dmtl; best; or your own FILE.py",
    )
    add(
        "--trunk",
        help="alexnet, alexnet64, vgg16, resnet152, wrn16_8, clip_resnet50, resnet18, resnet50, or your own FILE.py; "
        "default: the net's own",
    )
    add("--data", type=Path, metavar="DIR", help="default: data/default")
    add("--split", metavar="NAME", help="default: the dataset's first; NAME-T4 drops every fourth training age")
    add("--whole", action="store_true", default=None, help="train on the validation faces too")
    add("--pairs", type=Path, metavar="DIR", help="use these pair lists exactly as they are")
    add("--weights", type=Path, metavar="RUN", help="start from `ready`, a run, a caffemodel or a .safetensors file")
    add("--alpha", type=at_least(float, 0), help="weight of the cumulative loss (1)")
    add("--beta", type=at_least(float, 0), help="weight of the rank loss (0.5; in best, 0)")
    add("--balance", type=at_least(float, 0), help="weight of the gender loss beside the age loss (1)")
    add("--lr", "--rate", type=at_least(float, 1e-12), help="the starting learning rate")
    add("--seed", type=at_least(int, 0), metavar="N", help="default: 0")
    add("--max-iter", type=at_least(int, 1), metavar="N", help="the iteration cap")
    add("--batch-size", type=at_least(int, 2), metavar="N", help="faces per batch, an even number")
    add("--window", type=at_least(int, 1), metavar="N", help="iterations between snapshots and plateau tests")
    add_set(parser, "any field of the spec, such as solver.weight_decay=1e-3; `train --print-spec` lists them")


def given_settings(options: Namespace) -> dict[str, Any]:
    """Fields of the spec, from whichever flags the command has and from --set, which wins."""
    settings = {key: value for flag, key in _KEYS.items() if (value := getattr(options, flag, None)) is not None}
    return settings | dict(map(parse_setting, options.set))
