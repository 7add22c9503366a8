"""All that is known of the formats of earlier releases. No other module may depend on a format's version.

An upgrade takes a description and the path of its file, and returns the description in the next version.
It may read the files beside that one, and it changes none of them.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

Description = dict[str, Any]
ITS_OWN = "the model beside it"  # in place of a model's digest, which version 1 did not have


def _dataset_from_1(dataset: Description, path: Path) -> Description:
    """It kept nothing of the source photos, so its faces are known by their stored pixels."""
    pairs = path.parent / "splits" / dataset["default_split"] / "pairs" / "pairs.json"
    seed = json.loads(pairs.read_bytes())["seed"] if pairs.exists() else 0
    return dataset | {"hashed": "faces", "seed": seed}


def _model_from_1(model: Description, path: Path) -> Description:
    """It holds no record of its faces, which are then looked up in its dataset."""
    return model | {"seen": None, "ancestors": [], "starts": []}


def _interval_from_1(interval: Description, path: Path) -> Description:
    """In a run it had no stamp. Beside a lone snapshot it had that file's size and time."""
    stamp, snapshot = interval["weights"], path.parent.with_suffix(".caffemodel")
    is_current = stamp is None or stamp == [snapshot.stat().st_size, snapshot.stat().st_mtime_ns]
    return {"model": ITS_OWN if is_current else None, "interval": interval["interval"]}


def upgrade_curve_point(point: Description) -> Description:
    """A line of a run's curves.jsonl, in which version 1 called the lr `rate`."""
    if "rate" in point:
        point["lr"] = point.pop("rate")
    return point


def _run_from_1(record: Description, path: Path) -> Description:
    """Version 1 stored a few settings. The rest of the spec is read from the prototxts that the run trains on."""
    from d2c.caffe.prototxt import read_net
    from d2c.runs import identity

    if not record["prepared"]:
        return {}
    folder, settings = path.parent, record["settings"]
    net = read_net(folder / "train_val.prototxt")
    if "solver file" in settings:
        spec, files = None, {name: digest for name, digest in settings.items() if digest}
        files.setdefault("weights", "none")
    else:
        spec, files = _spec_of_run_1(record, folder, net), {identity.NET: identity.net_digest(net)}
        files |= {name: settings[name] for name in ("weights", "pairs") if settings[name]}
        files |= identity.source_digests(identity.layer_sources(net, [folder]))
    kept = ("prepared", "d2c", "start", "constant_mae", "home", "layers", "model", "iterations")
    return {name: record[name] for name in kept if name in record} | {
        "spec": spec,
        "files": files,
        "engines": _engines_from_1(record.get("engines", {})),
        "snapshot": record.get("iterations") or _snapshot_of_lost_curves(folder, record.get("window", 1000)),
    }


def _engines_from_1(engines: dict[str, str]) -> dict[str, str]:
    """The precision was only in the version's text."""
    return {f"{name} bf16" if "bf16" in version else name: version for name, version in engines.items()}


def _snapshot_of_lost_curves(folder: Path, window: int) -> int:
    """Version 1 did not record its last snapshot. That matters only if the curves end far before every one."""
    saved = [int(path.stem.rpartition("_")[2]) for path in folder.glob("snapshots/net_iter_*.caffemodel")]
    curves = folder / "curves.jsonl"
    lines = curves.read_bytes().count(b"\n") if curves.exists() else 0
    return max(saved) if saved and (not lines or lines + window < min(saved)) else 0


_LOSS_SETTINGS_1 = {
    "chl": ("alpha",),
    "chl_l2": ("alpha",),
    "d2c": ("alpha", "beta"),
    "d2c_gender": ("alpha", "beta", "balance"),
    "dmtl": ("balance",),
    "best": ("alpha", "beta", "balance"),
}


def _loss_of_run_1(settings: Description) -> Description:
    """A weight that was left at its default was stored as null."""
    defaults = {"alpha": 1, "beta": 0.5, "balance": 1}
    loss = {name: defaults[name] for name in _LOSS_SETTINGS_1.get(settings["net"], ())}
    loss |= {name: settings[name] for name in defaults if settings[name] is not None}
    return {"sigma": 2} if settings["net"] == "ldl" else loss


def _spec_of_run_1(record: Description, folder: Path, net: Any) -> Description:
    from d2c.caffe.prototxt import layer_settings, read_solver

    def decimal(single: float) -> float:
        return float(f"{single:.6g}")

    settings, solver, data = record["settings"], read_solver(folder / "solver.prototxt"), layer_settings(net.layer[0])
    trunk = settings["trunk"]
    first_width = next(layer.convolution_param.num_output for layer in net.layer if layer.type == "Convolution")
    is_small = data["input"]["size"] in (32, 72) or (trunk == "alexnet64" and first_width == 32)
    is_pretrained = trunk in ("resnet18", "resnet50")
    augmentation = {name: data[name] for name in ("jitter", "zoom", "erase") if name in data}
    return {
        **{name: settings[name] for name in ("net", "trunk", "seed", "split", "whole", "gaps")},
        "profile": "small" if is_small else "paper",
        "data": record["data"],
        "ages": data["ages"],
        "pairs": "lists/pairs" if settings["pairs"] else None,
        "weights": record["start"] if settings["weights"] else None,
        "pretrained": f"timm/{trunk}.a1_in1k" if is_pretrained else None,
        "dropout": 0.1 if is_small or is_pretrained else 0.5,
        "loss": _loss_of_run_1(settings),
        "input": data["input"],
        "augmentation": augmentation if data["augment"] else None,
        "solver": {
            "type": solver.type,
            "lr": settings["rate"],
            "batch_size": settings["batch_size"],
            "momentum": decimal(solver.momentum),
            "weight_decay": decimal(solver.weight_decay),
            "clip_gradients": solver.clip_gradients if solver.HasField("clip_gradients") else None,
        },
        "schedule": {
            "policy": "plateau" if record["plateau"] else solver.lr_policy,
            "max_iter": record["max_iter"],
            "window": record["window"],
            "curriculum": 1 / 3 if solver.type != "Nesterov" else 0,
            "drops": [0.8, 0.95] if record["drop_by"] else [],
            "patience": 3,
            "tolerance": 0.005,
            "keep_best": record["keep_best"],
        },
        "facts": _facts_of_run_1(settings, folder, data["ages"], net),
    }


def _facts_of_run_1(settings: Description, folder: Path, ages: list[int], net: Any) -> Description:
    """A study deletes the lists of its finished runs, and with them the counts."""
    split = folder / "lists" / "split.json"
    counts = json.loads(split.read_text())["counts"] if split.exists() else {"train": 0, "validation": 0}
    return {
        "fingerprint": settings["dataset"],
        "youngest": ages[0],
        "oldest": ages[1],
        "training_faces": counts["train"],
        "validation_faces": counts["validation"],
        "has_gender": any("gender" in layer.top for layer in net.layer),
    }


def _study_from_1(study: Description, path: Path) -> Description:
    keys = {"max_iter": "schedule.max_iter", "batch_size": "solver.batch_size"}
    settings = {keys[name]: value for name, value in study["budget"].items() if value}
    return {"kind": "reproduce", "datasets": study["datasets"], "settings": settings, "exhibits": None}


def _result_from_1(result: Description, path: Path) -> Description:
    """Version 1 has no spec, so nothing can show it to be stale. Its runs on validation had test scores too."""
    result["engines"] = _engines_from_1(result["engines"])
    result["lr_drops"] = result.pop("rate_drops", [])
    if "validation_loss" in result:
        return result | {"purpose": "tuning"}
    return result | {"purpose": "validation" if "validation_mae" in result["scores"] else "test"}


def _source_from_1(source: Description, path: Path) -> Description:
    """Version 1 had a digest of the source's path, which says nothing of its labels."""
    return {"digest": None}


def _timing_from_1(timing: Description, path: Path) -> Description:
    """Version 1 kept only the median."""
    return timing | {"seconds": [timing["seconds"]]}


# By kind and by the version that each one reads.
UPGRADES: dict[tuple[str, int], Callable[[Description, Path], Description]] = {
    ("dataset", 1): _dataset_from_1,
    ("lists", 1): lambda lists, path: lists,
    ("model", 1): _model_from_1,
    ("export", 1): lambda export, path: export | {"model": None},
    ("scores", 1): lambda scores, path: scores | {"model": None, "fingerprint": None},
    ("interval", 1): _interval_from_1,
    ("run", 1): _run_from_1,
    ("study", 1): _study_from_1,
    ("result", 1): _result_from_1,
    ("source", 1): _source_from_1,
    ("timing", 1): _timing_from_1,
}
