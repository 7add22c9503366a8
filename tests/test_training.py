"""The driver and the launcher, through the stock binary."""

import random
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from support import ROOT, d2c, d2c_json, finish, refusal, start, steps_taken, wait_for, write_faces

from d2c.caffe.prototxt import read_solver
from d2c.caffe.weights import read_weights
from d2c.datasets.build import build_synthetic
from d2c.datasets.table import Dataset
from d2c.engines import Step
from d2c.runs.curves import Curves
from d2c.runs.folder import RunFolder
from d2c.runs.schedule import Schedule, plateau_schedule
from d2c.runs.weights import find_weights
from python_layers.stopping import STOPPED, Patience

pytestmark = pytest.mark.usefixtures("caffe")
QUICK = "train --max-iter 6 --batch-size 4 --window 2 --data"


def assert_same_weights(first, second):
    first, second = read_weights(first), read_weights(second)
    assert first.keys() == second.keys()
    for name in first:
        assert all(np.array_equal(a, b) for a, b in zip(first[name], second[name], strict=True)), name


def is_training(run):
    return subprocess.run(["pgrep", "-f", f"caffe train -solver {run}"], capture_output=True).returncode == 0


@pytest.mark.parametrize(("engine", "kills"), [("caffe", 20), ("torch", 3)])
def test_a_run_killed_at_random_ends_as_an_unbroken_one(small, tmp_path, engine, kills):
    command = (f"train --engine {engine} --max-iter 270 --batch-size 8 --window 10 --set dropout=0 --data", small)
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    d2c(*command, "--out", unbroken)
    model, iterations = find_weights(unbroken), steps_taken(unbroken)
    assert read_solver(unbroken / "solver.prototxt").stepvalue and read_weights(model)["rank_loss"][0][STOPPED]

    chance = random.Random(0)
    for moment in sorted(chance.sample(range(iterations - 15), kills)):
        process = start("d2c", *command, "--out", broken)
        wait_for(lambda moment=moment: steps_taken(broken) >= moment)
        time.sleep(chance.uniform(0, 0.1))
        process.send_signal(chance.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]))
        process.communicate()
        assert process.returncode != 0
        wait_for(lambda: not is_training(broken), 10)
    d2c(*command, "--out", broken)
    assert_same_weights(model, find_weights(broken))
    assert len(list((broken / "snapshots").iterdir())) == 2

    if engine == "caffe":  # and plain Caffe replays the schedule, from any folder
        finish(start("caffe", "train -solver", unbroken / "solver.prototxt"))
        assert_same_weights(model, unbroken / f"replay/net_iter_{iterations}.caffemodel")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_snapshots_and_a_second_writer_is_refused(small, tmp_path, number):
    command = ("train --max-iter 5000 --batch-size 4 --window 5000 --data", small, "--out", tmp_path)
    process = start("d2c", *command)
    wait_for(lambda: steps_taken(tmp_path) > 3)
    assert "another process" in refusal(*command)
    process.send_signal(number)
    assert "resumes" in process.communicate()[0] and process.returncode == 130
    assert d2c_json("evaluate", tmp_path)["iteration"] == steps_taken(tmp_path)


@pytest.mark.parametrize("damaged", ["caffemodel", "solverstate"])
def test_a_moved_run_resumes_past_a_half_written_snapshot(small, tmp_path, damaged):
    run, data = tmp_path / "moved run", shutil.copytree(small, tmp_path / "moved data")
    d2c(QUICK, small, "--out", tmp_path / "run")
    (tmp_path / "run").rename(run)
    for suffix in ("caffemodel", "solverstate"):
        whole = (run / f"snapshots/net_iter_6.{suffix}").read_bytes()
        (run / f"snapshots/net_iter_7.{suffix}").write_bytes(whole[: len(whole) // 2] if suffix == damaged else whole)
    RunFolder(run).read_curves().add(Step(6, 0.001, {"loss": 1}))
    begun = (run / "train_val.prototxt").read_text()
    d2c("train --max-iter 8 --resume", run, "--data", data)
    assert (run / "train_val.prototxt").read_text() == begun.replace(str(small), str(data))
    assert find_weights(run).name == "net_iter_8.caffemodel"
    assert f"Resuming from {run}/snapshots/net_iter_6" in (run / "engine.log").read_text()


def test_a_full_disk_is_reported_and_the_run_resumes(small, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    process = start("d2c", QUICK, small, "--out", tmp_path, preexec_fn=limit)
    output = process.communicate()[0]
    assert process.returncode == 1 and "disk" in output and "Traceback" not in output
    d2c(QUICK, small, "--out", tmp_path)
    assert steps_taken(tmp_path) == 6


def test_changed_settings_and_data_are_refused_by_name(small, tmp_path):
    d2c(QUICK, small, "--out", tmp_path / "run")
    assert "seed was 0, now 1" in refusal(QUICK, small, "--seed 1 --out", tmp_path / "run")
    assert "dataset was" in refusal(QUICK, build_synthetic(tmp_path, 30), "--out", tmp_path / "run")
    assert "is not a run" in refusal(QUICK, small, "--out", tmp_path)


def test_a_diverging_run_stops_at_once(small, tmp_path):
    assert "diverged" in refusal("train --lr 1e6 --batch-size 4 --data", small, "--out", tmp_path)
    assert steps_taken(tmp_path) < 20


def test_a_constant_model_is_called_out(small, tmp_path):
    assert "CONSTANT" in d2c(QUICK, small, "--lr 1e-9 --out", tmp_path)
    assert "CONSTANT" in d2c("evaluate", tmp_path)


def test_gpus_are_refused_before_any_work(caffe, small, tmp_path, capsys):
    if caffe.gpu_problem(0):
        assert "GPU 0 cannot be used" in refusal(QUICK, small, "--gpu 0 --out", tmp_path / "run")
    with pytest.raises(SystemExit):
        d2c(QUICK, small, "--gpu 0,1 --out", tmp_path / "run")
    assert "one GPU" in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_ito_keeps_the_weights_of_least_validation_loss(small, tmp_path):
    d2c(
        "train --net age_reg --trunk vgg16 --lr 0.003 --max-iter 43 --window 4 --batch-size 8 --data",
        small,
        "--out",
        tmp_path,
    )
    losses = {at: point["loss"] for at, point in RunFolder(tmp_path).read_curves().validations.items()}
    best = min(losses, key=losses.get)
    assert list(losses) == [*range(4, 43, 4), 43]
    scores = d2c_json("evaluate --validation", tmp_path)
    assert scores["iteration"] == best and scores["mae"] == pytest.approx(losses[best], rel=1e-4)
    assert len(list(tmp_path.glob("snapshots/*.caffemodel"))) == len({best, 43})


def test_weights_load_by_layer_without_the_old_runs_state(trained, small, tmp_path):
    d2c(QUICK, small, "--lr 1e-12 --weights", find_weights(trained), "--out", tmp_path / "same")
    old, new = read_weights(find_weights(trained)), read_weights(find_weights(tmp_path / "same"))
    np.testing.assert_allclose(new["conv1"][0], old["conv1"][0], atol=1e-6)
    assert new["pairs"][0] == 6 and new["rank_loss"][0][0] <= 6


def test_the_age_head_is_kept_for_other_ages(trained, small, tmp_path, capsys):
    youngest, oldest = Dataset(small).youngest, Dataset(small).oldest
    faces = write_faces(tmp_path / "faces", [f"{age}/a.jpg" for age in range(30, 50)], list(range(30, 50)))
    d2c("make-lmdb --aligned --profile small", faces, "--out", tmp_path / "data")
    old = read_weights(find_weights(trained))
    for name, ages, rows in (
        ("narrower", "[30,49]", np.arange(30, 50) - youngest),
        ("wider", f"[30,{oldest + 2}]", [*range(30 - youngest, oldest - youngest + 1), -1, -1]),
    ):
        d2c(
            f"make-prototxt --set ages={ages} --data", tmp_path / "data", "--weights", trained, "--out", tmp_path / name
        )
        assert "Left fresh: none\n" in capsys.readouterr().err
        new = read_weights(tmp_path / name / "start.caffemodel")
        assert np.array_equal(new["chl"][0], old["chl"][0][rows]) and np.array_equal(new["chl"][1], old["chl"][1][rows])
        assert np.array_equal(new["age_output"][0], old["age_output"][0][:, rows])


def test_edited_prototxts_run_and_an_abort_is_one_line(small, tmp_path):
    d2c("make-prototxt --max-iter 3 --batch-size 4 --data", small, "--out", tmp_path / "net")
    net, solver = tmp_path / "net/train_val.prototxt", tmp_path / "net/solver.prototxt"
    text = net.read_text()
    net.write_text(text.replace('bottom: "pool2"', 'bottom: "nothing"'))
    message = refusal("train --solver", solver, "--out", tmp_path / "run")
    assert "Unknown bottom blob 'nothing'" in message and "engine.log" in message and "\n" not in message
    # A layer with settings that the library's schema lacks.
    net.write_text(text.replace('type: "ReLU"', 'type: "ELU" elu_param { alpha: 0.5 }', 1))
    d2c("train --solver", solver, "--out", tmp_path / "run")
    assert d2c_json("evaluate", tmp_path / "run")["count"] == len(Dataset(small).split().test)


def test_a_users_own_head_and_loss_learn(small, tmp_path):
    d2c("train --max-iter 150 --batch-size 16 --net", ROOT / "examples/my_net.py", "--data", small, "--out", tmp_path)
    scores = d2c_json("evaluate", tmp_path)
    assert scores["mae"] < 0.6 * scores["constant_mae"]


def curves_of(tmp_path, losses):
    curves = Curves(tmp_path / "curves.jsonl")
    curves.steps = [Step(n, 0, {"age_loss": loss, "age_mae": loss}) for n, loss in enumerate(losses)]
    return curves


def test_the_rate_drops_at_two_plateaus_and_the_run_ends_at_the_third(tmp_path):
    curves = curves_of(tmp_path, [9, 8, 7, 7, 7, 5, 5, 5, 5, 5, 5, 5])
    assert plateau_schedule(curves, Patience(1, 0, 2), 99, 10, ()) == Schedule((5, 8), 10)


def test_the_plateau_at_a_constant_guess_drops_nothing(tmp_path):
    curves = curves_of(tmp_path, [10] * 30 + [8, 7, 6])
    assert plateau_schedule(curves, Patience(1, 0, 2), 99, 10, ()) == Schedule((), 99)
    assert plateau_schedule(curves, Patience(1, 0, 2), 99, 10, (32,)) == Schedule((32,), 99)
