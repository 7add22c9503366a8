"""Arguments that several commands share."""

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from d2c.devices import CPU

if TYPE_CHECKING:
    from d2c.engines import Engine
    from d2c.runs.prepare import TrainSettings

Number = TypeVar("Number", int, float)
PROFILES = ("paper", "small")


def at_least(kind: type[Number], least: float) -> Callable[[str], Number]:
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


def announce(engine: "Engine") -> None:
    """Every command that computes says what on. Standard output is kept for its results."""
    print(f"Using {engine.version()}", file=sys.stderr, flush=True)


def add_bf16(parser: ArgumentParser) -> None:
    parser.add_argument("--bf16", action="store_true", help="train in mixed precision, on --engine torch")


def add_landmarks(parser: ArgumentParser) -> None:
    parser.add_argument("--landmarks", type=Path, metavar="FILE", help="dlib's 5- or 68-point model, or D2C_LANDMARKS")


def add_net(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--net",
        help="d2c (default), base, base_aug, chl, chl_l2, clc, ldl, d2c_gender; Ito's age_cls, age_reg, gender_cls, "
        "gender_reg, dmtl; best; or your own FILE.py",
    )
    add(
        "--trunk",
        help="alexnet, alexnet64, vgg16, resnet152, wrn16_8, resnet18, resnet50; default: the net's own",
    )
    add("--data", type=Path, metavar="DIR", help="default: data/default")
    add(
        "--split",
        metavar="NAME",
        help="default: the dataset's first; NAME-T4 drops every fourth training age",
    )
    add("--whole", action="store_true", help="train on the validation faces too")
    add("--pairs", type=Path, metavar="DIR", help="use these pair lists exactly as they are")
    add(
        "--weights",
        type=Path,
        metavar="FILE",
        help="start from a caffemodel, or a timm ResNet's .safetensors",
    )
    add("--alpha", type=at_least(float, 0), help="weight of the cumulative loss (1)")
    add("--beta", type=at_least(float, 0), help="weight of the rank loss (0.5)")
    add("--balance", type=at_least(float, 0), help="weight of the gender loss beside the age loss (1)")
    add("--rate", type=at_least(float, 1e-12), help="the starting rate")
    add("--seed", type=at_least(int, 0), metavar="N", help="default: 0")
    add("--max-iter", type=at_least(int, 1), metavar="N", help="the iteration cap")
    add("--batch-size", type=at_least(int, 2), metavar="N", help="faces per batch, an even number")
    add("--window", type=at_least(int, 1), metavar="N", help="iterations between snapshots and plateau tests")


def given_net_options(options: Namespace) -> dict[str, object]:
    from d2c.nets.design import NetSettings

    names = (field.name for field in fields(NetSettings))
    return {name: getattr(options, name) for name in names if getattr(options, name) is not None}


def train_settings(options: Namespace) -> "TrainSettings":
    from d2c.nets.design import NetSettings
    from d2c.runs.prepare import TrainSettings

    net = NetSettings(**given_net_options(options))  # type: ignore[arg-type]
    return TrainSettings(
        options.data or TrainSettings.data, net, options.split, options.whole, options.pairs, options.weights
    )
