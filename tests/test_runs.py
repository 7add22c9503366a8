"""A run folder never gives a stale model, and never loses work."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, d2c, d2c_json, refusal, steps_taken

import d2c as package
from d2c.caffe.prototxt import read_solver
from d2c.caffe.weights import read_weights
from d2c.datasets.synthetic import write_synthetic_source
from d2c.nets import heads
from d2c.runs.folder import RunFolder
from d2c.spec.recipes import RECIPES
from python_layers import equations

pytestmark = pytest.mark.usefixtures("caffe")
QUICK = "train --max-iter 6 --batch-size 4 --window 2 --data"


@pytest.fixture(scope="module")
def original(caffe, small, tmp_path_factory):
    run = tmp_path_factory.mktemp("original") / "run"
    d2c(QUICK, small, "--out", run)
    return run


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def as_if_interrupted(run):
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(
        json.dumps({key: record[key] for key in record if key not in ("model", "iterations")})
    )


def test_an_edit_to_a_users_loss_or_to_what_it_imports_is_another_run(small, tmp_path):
    for name in ("my_net.py", "huber_loss.py"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    loss, helper = tmp_path / "huber_loss.py", tmp_path / "helper.py"
    helper.write_text("FACTOR = 1\n")
    edit(loss, "import numpy as np", "import numpy as np\nimport helper")
    command = (QUICK, small, "--net", tmp_path / "my_net.py", "--out", tmp_path / "run")
    d2c(*command)
    edit(loss, "class Huber", "# A comment changes nothing.\nclass Huber")
    assert "Trained 6" in d2c(*command)
    helper.write_text("FACTOR = 2\n")
    assert "helper.py has changed" in refusal(*command)
    edit(loss, "slope / 2", "slope / 3")
    assert "huber_loss.py has changed" in refusal(*command)
    # The run has its own copies, and goes on with those.
    loss.unlink()
    assert "Trained 8" in d2c("train --max-iter 8 --resume", tmp_path / "run")
    edit(tmp_path / "run/helper.py", "1", "3")
    assert "helper.py has changed" in refusal("train --max-iter 9 --resume", tmp_path / "run")


def test_an_edit_to_a_loss_beside_ones_own_solver_is_another_run(small, tmp_path):
    d2c(
        "make-prototxt --max-iter 2 --batch-size 4 --net",
        ROOT / "examples/my_net.py",
        "--data",
        small,
        "--out",
        tmp_path / "net",
    )
    command = ("train --solver", tmp_path / "net/solver.prototxt", "--out", tmp_path / "run")
    d2c(*command)
    assert "Trained 4" in d2c("train --max-iter 4 --resume", tmp_path / "run")
    edit(tmp_path / "net/huber_loss.py", "slope / 2", "slope / 3")
    assert "huber_loss.py has changed" in refusal(*command)


def test_an_edited_recipe_is_another_run_but_resume_goes_by_the_stored_spec(run, small, monkeypatch):
    monkeypatch.setitem(RECIPES["d2c"], "small", RECIPES["d2c"]["small"].changed({"solver.weight_decay": 0.1}))
    assert "solver.weight_decay was 0.0005, now 0.1" in refusal(QUICK, small, "--out", run)
    assert "Trained 8" in d2c("train --max-iter 8 --resume", run)
    assert read_solver(run / "solver.prototxt").weight_decay == pytest.approx(5e-4)
    assert "solver.weight_decay = 0.0005" in d2c("train --print-spec --resume", run)
    assert "solver.lr cannot be set" in refusal("train --lr 1 --resume", run)


def test_an_edited_head_or_equation_is_another_run(run, small, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setitem(heads.HEADS, "d2c", replace(heads.HEADS["d2c"], build=heads.chl))
        assert "the generated net has changed" in refusal(QUICK, small, "--out", run)
    edited = shutil.copy(equations.__file__, tmp_path / "equations.py")
    edit(edited, "<= labels", "< labels")
    monkeypatch.setattr(equations, "__file__", str(edited))
    assert "equations.py has changed" in refusal(QUICK, small, "--out", run)


def test_an_explicit_default_resumes(run, small):
    assert "Trained 6" in d2c(QUICK, small, "--beta 0.5 --alpha 1 --out", run)


def test_a_missing_model_is_not_called_trained(run, small):
    (run / "snapshots/net_iter_6.caffemodel").unlink()
    assert "net_iter_6.caffemodel is missing" in refusal(QUICK, small, "--out", run)


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("lost", ["curves.jsonl", "snapshots/net_iter_6.solverstate"])
def test_a_lost_file_costs_no_snapshot(run, small, finished, lost):
    model = run / "snapshots/net_iter_6.caffemodel"
    before = (model.stat().st_mtime_ns, model.read_bytes())
    (run / lost).unlink()
    if finished:
        assert "Trained 6" in d2c(QUICK, small, "--out", run)
    else:
        as_if_interrupted(run)
        assert "--weights" in refusal(QUICK, small, "--out", run)
    assert "--weights" in refusal("train --max-iter 9 --resume", run)
    assert "seed was 0" in refusal(QUICK, small, "--seed 1 --out", run)
    assert (model.stat().st_mtime_ns, model.read_bytes()) == before


def test_a_continued_run_is_an_unbroken_one_and_keeps_its_first_model_and_scores(small, tmp_path):
    common = ("train --net chl --batch-size 4 --window 5 --data", small, "--set dropout=0 policy=steps")
    d2c(*common, "drops=[0.5] curriculum=0.25 --max-iter 12 --out", tmp_path / "short")
    d2c(*common, "drops=[0.25] curriculum=0.125 --max-iter 24 --out", tmp_path / "long")
    first = d2c_json("evaluate", tmp_path / "short")
    assert "can only be raised" in refusal("train --max-iter 11 --resume", tmp_path / "short")
    d2c("train --max-iter 24 --resume", tmp_path / "short")
    continued, unbroken = (RunFolder(tmp_path / name) for name in ("short", "long"))
    assert [step.lr for step in continued.read_curves().steps] == pytest.approx([1e-3] * 6 + [1e-4] * 18)
    np.testing.assert_array_equal(*(read_weights(one.final_model())["fc7"][0] for one in (continued, unbroken)))
    assert not (continued.path / "scores.json").exists() and continued.snapshots.model(12).exists()
    assert json.loads((continued.path / "snapshots/net_iter_12.results/scores.json").read_text())["mae"] == first["mae"]
    assert "continued to" in refusal(*common, "drops=[0.5] curriculum=0.25 --max-iter 12 --out", continued.path)


def test_a_run_that_a_plateau_ended_goes_on_to_a_raised_cap(small, tmp_path):
    d2c(
        "train --max-iter 300 --batch-size 8 --window 10 --set patience=1 tolerance=0.9 curriculum=0 --trunk",
        ROOT / "examples/my_trunk.py",
        "--data",
        small,
        "--out",
        tmp_path,
    )
    drops = read_solver(tmp_path / "solver.prototxt").stepvalue
    assert steps_taken(tmp_path) < 300 and len(drops) == 2
    assert "Trained 301" in d2c("train --max-iter 301 --resume", tmp_path)
    assert read_solver(tmp_path / "solver.prototxt").stepvalue == drops


def test_a_snapshot_that_a_kill_cut_short_is_removed(run):
    half = run / "snapshots/.partial.0a1b2c3d.net_iter_900.caffemodel"
    half.write_text("half")
    d2c("train --max-iter 8 --resume", run)
    assert not half.exists()


def test_weights_take_a_run(run, small, tmp_path):
    d2c(QUICK, small, "--lr 1e-12 --weights", run, "--out", tmp_path / "child")
    parent, child = (read_weights(RunFolder(path).final_model()) for path in (run, tmp_path / "child"))
    np.testing.assert_allclose(child["fc7"][0], parent["fc7"][0], atol=1e-6)
    d2c("train --max-iter 8 --resume", run)
    assert "weights has changed" in refusal(QUICK, small, "--lr 1e-12 --weights", run, "--out", tmp_path / "child")


def test_a_small_net_on_a_paper_dataset_is_reported_as_small(paper, tmp_path):
    d2c(QUICK, paper, "--set profile=small --out", tmp_path)
    assert d2c_json("evaluate", tmp_path)["profile"] == "small"


def test_tensorboard_has_every_step_once(run):
    from tensorboardX.proto.event_pb2 import Event

    d2c("train --tensorboard --resume", run)
    d2c("train --tensorboard --max-iter 9 --resume", run)
    (log,) = (run / "tensorboard").iterdir()
    records, points = log.read_bytes(), {}
    while records:  # each is a length, a checksum, an event and a checksum
        end = 12 + int.from_bytes(records[:8], "little")
        event, records = Event.FromString(records[12:end]), records[end + 4 :]
        for value in event.summary.value:
            points.setdefault(value.tag, []).append((event.step, pytest.approx(value.simple_value)))
    curves = RunFolder(run).read_curves()
    assert points["training/age_mae"] == [(step.iteration, step.outputs["age_mae"]) for step in curves.steps]
    assert points["validation/loss"] == [(at, curves.validations[at]["loss"]) for at in (2, 4, 6, 8, 9)]


def test_the_python_api_builds_trains_resumes_and_scores(tmp_path):
    dataset = package.build_dataset(
        write_synthetic_source(tmp_path / "faces", 30), tmp_path / "data", profile="small", aligned=True
    )
    spec = package.make_spec(data=dataset.folder, net="chl", max_iter=2, solver={"batch_size": 4})
    assert package.train(spec, tmp_path / "run", quiet=True).spec == spec
    run = package.resume(tmp_path / "run", max_iter=3, quiet=True)
    scores = package.evaluate(run.path).scores
    assert scores["iteration"] == 3 and scores["mae"] == json.loads((run.path / "scores.json").read_text())["mae"]
    assert scores["mae"] == d2c_json("evaluate", run.path)["mae"]
