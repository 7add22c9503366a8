"""Finds the engines that can use a GPU, runs the checks on them, and keeps the findings in a file."""

import json
import platform
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from d2c import __version__
from d2c.devices import CPU
from d2c.engines import Engine, open_engine
from d2c.errors import UserError
from d2c.files import write_file
from d2c.gpu_check.checks import Checks, Finding, run_check
from d2c.machine import core_count


def _engines_on(gpu: int) -> tuple[list[Engine], list[str]]:
    """Those that work there, and why the others do not."""
    engines, unavailable = [], []
    for name, bf16 in (("caffe", False), ("torch", False), ("torch", True)):
        try:
            engines.append(open_engine(name, gpu, bf16))
        except UserError as error:
            unavailable.append(f"{name}: {error}")
    return engines, list(dict.fromkeys(unavailable))


def _reference() -> Engine:
    """Real Caffe where it is installed. The tests hold the other engine to it on the CPU."""
    try:
        return open_engine("caffe", CPU)
    except UserError:
        return open_engine("torch", CPU)


def write_report(checks: Checks, unavailable: Sequence[str], out: Path) -> list[Finding]:
    """The file is written after each check, so that a crash leaves the findings so far."""
    started, findings = time.monotonic(), []
    report: dict[str, Any] = {
        "d2c": __version__,
        "system": f"{platform.platform()}, Python {platform.python_version()}, {core_count()} cores",
        "cuda": torch.version.cuda,
        "cudnn": torch.backends.cudnn.version(),
        "reference": checks.reference.version(),
        "engines": [engine.version() for engine in checks.engines],
        "not checked": unavailable,
    }
    for name, check in checks.plan():
        findings.append(finding := run_check(name, check))
        print(f"{'ok' if finding.passed else 'FAILED':6} {name}: {finding.result}", flush=True)
        report |= {"seconds": round(time.monotonic() - started), "findings": [asdict(one) for one in findings]}
        write_file(out, json.dumps(report, indent=1) + "\n")
    return findings


def check_gpu(gpu: int, out: Path) -> list[Finding]:
    if out.exists():
        raise UserError(f"{out} exists; choose another name for --out")
    engines, unavailable = _engines_on(gpu)
    if not engines:
        raise UserError("no engine can use this GPU.\n" + "\n".join(unavailable))
    for engine in engines:
        print(f"Checking {engine.version()}", file=sys.stderr)
    for reason in unavailable:
        print(f"Not checking {reason}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        return write_report(Checks(Path(scratch), _reference(), engines), unavailable, out)
