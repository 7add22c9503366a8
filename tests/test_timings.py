"""A study's times to predict one face."""

import itertools
import json
import shutil
from types import SimpleNamespace

import numpy as np
from support import ROOT, d2c

from d2c.studies import timings

SETTINGS = f"[settings]\ntimed = true\ntrunk = '{ROOT}/examples/my_trunk.py'\n"


def time_nets(data, out, *nets):
    """Each net's stored times, and whether the report says that they were taken apart."""
    (out / "study.toml").write_text(SETTINGS + "".join(f"[methods.{net}]\n" for net in nets))
    d2c("study --seeds 1 --max-iter 2 --batch-size 4", out / "study.toml", "--data", data, "--out", out)
    seconds = [json.loads((out / f"results/time-on-{net}.json").read_text())["seconds"] for net in nets]
    return seconds, "not all taken together" in (out / "report.md").read_text()


def test_a_net_that_is_added_later_is_timed_together_with_the_others(caffe, small, tmp_path):
    first = time_nets(small, tmp_path, "base", "chl")
    assert time_nets(small, tmp_path, "base", "chl") == first and [len(seconds) for seconds in first[0]] == [6, 6]
    (base, _, _), is_apart = time_nets(small, tmp_path, "base", "chl", "clc")
    assert base != first[0][0] and not is_apart

    shutil.rmtree(tmp_path / "runs/base-holdout-seed0")
    (kept, *_), is_apart = time_nets(small, tmp_path, "base", "chl", "clc", "ldl")
    assert kept == base and is_apart


def test_a_machine_that_slows_down_makes_no_net_look_faster(caffe, small, tmp_path, monkeypatch):
    # By this clock a face takes as long on any net, but longer than the face before.
    readings = (tick**2 for tick in itertools.count())
    monkeypatch.setattr(timings, "time", SimpleNamespace(perf_counter=lambda: next(readings)))
    (base, chl), _ = time_nets(small, tmp_path, "base", "chl")
    assert len(base) == 6 and base[0] < base[-1]
    assert np.mean(base) == np.mean(chl)
