"""The `caffe` command and `d2c python`, through the stock binary and stock pycaffe."""

import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BIN, ROOT, d2c, d2c_json, finish, start, words

from d2c.caffe.plain.flags import parse_call
from d2c.caffe.prototxt import read_solver, with_fields
from d2c.caffe.weights import read_weights
from d2c.runs.folder import RunFolder
from d2c.scoring.model import Model
from python_layers.solver_files import equal_parts

pytestmark = pytest.mark.usefixtures("caffe")
TRAIN = "train -cpu -solver prototxt/d2c_small_solver.prototxt"
NET = "prototxt/d2c_small_train_val.prototxt"
SNAPSHOTS = "runs/d2c_small"


def run(folder, *arguments, program="caffe"):
    return finish(start(program, *arguments, cwd=folder))


def refused(folder, *arguments):
    done = subprocess.run([BIN / "caffe", *words(*arguments)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    return done.stderr.splitlines()[-1]


def set_solver(folder, **fields):
    path = folder / "prototxt/d2c_small_solver.prototxt"
    path.write_text(with_fields(path.read_text(), {name: str(value) for name, value in fields.items()}))


def make_checkout(folder, data):
    """The committed small net, cut to four iterations of six faces."""
    (folder / "prototxt").mkdir()
    for path in (ROOT / "prototxt").glob("d2c_small_*"):
        (folder / "prototxt" / path.name).write_text(path.read_text().replace('"batch": 64', '"batch": 6'))
    set_solver(folder, max_iter=4, snapshot=2, test_interval=4)
    shutil.copytree(data, folder / "data/default")
    return folder


@pytest.fixture
def checkout(small, tmp_path):
    return make_checkout(tmp_path, small)


@pytest.fixture(scope="module")
def finished(caffe, small, tmp_path_factory):
    folder = make_checkout(tmp_path_factory.mktemp("finished"), small)
    (folder / "log").write_text(run(folder, TRAIN))
    return folder


def last_mae(log):
    return float(re.findall(r"age_mae = (\S+)", log)[-1])


def test_ctrl_c_leaves_a_snapshot_and_a_second_writer_is_refused(checkout):
    set_solver(checkout, max_iter=10**6, snapshot=0, test_interval=10**6)
    process = start("caffe", TRAIN, cwd=checkout)
    assert any("lr = 0.001" in line for line in process.stdout)
    assert "another `caffe train`" in refused(checkout, TRAIN)
    process.send_signal(signal.SIGINT)
    finish(process)
    assert d2c_json("evaluate", checkout / "runs")["count"] > 0


def test_a_missing_dataset_is_explained(checkout):
    shutil.rmtree(checkout / "data")
    assert "python tools/make_lmdb.py" in refused(checkout, TRAIN)


def test_no_committed_solver_names_a_device():
    for path in (ROOT / "prototxt").glob("*_solver.prototxt"):
        assert not {"solver_mode", "device_id"} & {field.name for field, _ in read_solver(path).ListFields()}, path


@given(st.integers(1, 200_000), st.integers(1, 512))
def test_validation_batches_are_equal_and_bounded_at_any_size(faces, batch):
    parts = equal_parts(faces, batch)
    assert faces % parts == 0 and faces // parts <= batch


def test_imdbs_validation_faces_go_in_small_batches():
    assert equal_parts(17_185, 128) == 17_185 // 35


def test_train_and_test_print_the_mean_over_the_validation_faces(finished):
    exact = d2c_json("evaluate --cpu --validation", finished / SNAPSHOTS)["mae"]
    test = f"test -model {NET} -weights {SNAPSHOTS}/d2c_small_iter_4.caffemodel"
    for log in ((finished / "log").read_text(), run(finished, test), run(finished, test, "-iterations 3")):
        assert last_mae(log) == pytest.approx(exact, rel=2e-5)
        assert int(re.search(r"batches of (\d+)", log)[1]) <= 6


@pytest.mark.parametrize("engine", ["caffe", "torch"])
def test_d2c_train_validates_a_committed_solver_in_small_equal_batches(checkout, engine, monkeypatch):
    monkeypatch.chdir(checkout)
    net = checkout / NET
    net.write_text(re.sub(r'"parts": \d+', '"parts": 1', net.read_text()))
    set_solver(checkout, test_iter=1)
    d2c("train --solver prototxt/d2c_small_solver.prototxt --out run --engine", engine)
    scores, (parts,) = d2c_json("evaluate --validation run"), read_solver(checkout / "run/solver.prototxt").test_iter
    assert scores["count"] / parts <= 6
    validated = RunFolder(checkout / "run").read_curves().validations[4]
    assert validated["age_mae"] == pytest.approx(scores["mae"], rel=2e-5)


def test_a_runs_own_net_is_tested_from_any_folder(trained, tmp_path):
    log = run(tmp_path, "test -model", trained / "train_val.prototxt", "-weights", Model(trained).weights)
    assert last_mae(log) == pytest.approx(d2c_json("evaluate --validation", trained)["mae"], rel=1e-4)


def test_a_fine_tuned_runs_solver_replays_from_its_starting_weights(trained, small, tmp_path):
    d2c("train --cpu --max-iter 3 --batch-size 4 --data", small, "--weights", trained, "--out", tmp_path / "run")
    run(tmp_path, "train -cpu -solver run/solver.prototxt")
    ours, replayed = Model(tmp_path / "run").weights, tmp_path / "run/replay/net_iter_3.caffemodel"
    np.testing.assert_array_equal(read_weights(replayed)["conv1"][0], read_weights(ours)["conv1"][0])


def test_weights_bring_no_data_position_and_may_be_the_solvers_own_snapshot(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "copy")
    model = folder / SNAPSHOTS / "d2c_small_iter_4.caffemodel"
    before = read_weights(model)["conv1"][0]
    set_solver(folder, base_lr=0)
    run(folder, TRAIN, "-weights", model)
    assert read_weights(model)["pairs"][0] == 4
    np.testing.assert_array_equal(read_weights(model)["conv1"][0], before)


def test_a_second_training_moves_the_first_aside_and_the_first_still_resumes(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "copy")
    snapshots = folder / SNAPSHOTS
    d2c("evaluate", snapshots)
    first = {path.name: path.is_file() and path.read_bytes() for path in snapshots.glob("d2c_small_*")}
    set_solver(folder, max_iter=2, random_seed=5)
    assert str(snapshots / "earlier-1") in run(folder, TRAIN)
    assert {path.name: path.is_file() and path.read_bytes() for path in snapshots.glob("earlier-1/*")} == first
    assert {path.stem for path in snapshots.glob("d2c_small_*")} == {"d2c_small_iter_2"}
    assert d2c_json("evaluate", snapshots)["iteration"] == 2

    # Its solverstate named a path at which the second training's weights now lie.
    set_solver(folder, max_iter=3, base_lr=0, momentum=0)
    run(folder, TRAIN, "-snapshot", snapshots / "earlier-1/d2c_small_iter_2.solverstate")
    resumed, old = snapshots / "d2c_small_iter_3.caffemodel", snapshots / "earlier-1/d2c_small_iter_2.caffemodel"
    np.testing.assert_array_equal(read_weights(resumed)["conv1"][0], read_weights(old)["conv1"][0])


def test_resuming_moves_only_what_it_would_overwrite(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "copy")
    set_solver(folder, max_iter=6)
    assert "moved" not in run(folder, TRAIN, f"-snapshot {SNAPSHOTS}/d2c_small_iter_4.solverstate")
    run(folder, TRAIN, f"-snapshot {SNAPSHOTS}/d2c_small_iter_4.solverstate")
    assert {path.stem for path in (folder / SNAPSHOTS).glob("earlier-1/*")} == {"d2c_small_iter_6"}


MODEL, STATE = (f"{SNAPSHOTS}/d2c_small_iter_4.{suffix}" for suffix in ("caffemodel", "solverstate"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (f"{TRAIN} -snapshot {MODEL}", "give it as -weights"),
        (f"{TRAIN} -weights {STATE}", "give it as -snapshot"),
        (f"{TRAIN} -weights {MODEL} -snapshot {STATE}", "not both"),
        (f"{TRAIN} -snapshot nothing.solverstate", "does not exist"),
        (f"{TRAIN} -weights {NET}", "not a caffemodel"),
        (f"{TRAIN} -iterations 5", "max_iter"),
        (f"{TRAIN} -gpu 0", "not both"),
        ("train -solver prototxt/d2c_small_solver.prototxt -gpu 0,1", "name one GPU"),
        (f"train -solver {NET}", "is a net"),
        ("train", "needs -solver"),
        (f"test -model {NET}", "needs -weights"),
        (f"test -model {NET} -snapshot {STATE}", "as -weights"),
        (f"test -model {MODEL} -weights {NET}", "takes a .prototxt"),
        (f"test -model prototxt/d2c_small_solver.prototxt -weights {MODEL}", "is a solver"),
        (f"test -model prototxt/d2c_small_deploy.prototxt -weights {MODEL}", "blank images"),
        (f"test -model {ROOT}/prototxt/ito_vgg16_train_val.prototxt -weights {MODEL}", "at random"),
    ],
)
def test_mixed_up_flags_are_explained_and_nothing_is_moved(finished, call, message):
    assert message in refused(finished, call)
    assert (finished / MODEL).exists()


def test_a_solvers_gpu_is_honoured_and_cpu_overrides_it(checkout):
    set_solver(checkout, solver_mode="GPU", device_id=63, max_iter=1)
    assert "asks for GPU 63" in refused(checkout, "train -solver prototxt/d2c_small_solver.prototxt")
    for flag in ("-cpu", "--cpu"):
        log = run(checkout, "train -solver prototxt/d2c_small_solver.prototxt", flag)
        assert "on the CPU" in log and "Use CPU." in log


def test_every_spelling_of_a_flag_is_read():
    call = parse_call(["--solver=a b", "train", "-gpu", "1", "--weights", "x,y", "-minloglevel=2"])
    assert call.words() == ["train", "-solver", "a b", "-gpu", "1", "-weights", "x,y", "-minloglevel=2"]


def test_editing_a_solver_leaves_comments_strings_and_unknown_fields():
    text = "# test_iter: 1\nnet: \"test_iter: 2 #\" test_iter : 3, weights: 'w'\n"
    assert (
        with_fields(text, {"test_iter": "7"})
        == "# test_iter: 1\nnet: \"test_iter: 2 #\"  weights: 'w'\n\ntest_iter: 7\n"
    )


_SCRIPT = """
import os, sys
os.environ["GLOG_minloglevel"] = "2"
import caffe
solver = caffe.get_solver(sys.argv[1])
print(type(solver).__name__, solver.net.params["conv1"][0].data.sum())
solver.step(1)
solver.snapshot()
try:
    caffe.Net(sys.argv[2], caffe.TRAIN)
except Exception:
    print("caught")
"""


def test_get_solver_works_from_any_folder_and_a_layers_error_can_be_caught(trained, small, tmp_path):
    d2c(
        "make-prototxt --batch-size 4 --set solver.type=Nesterov --data",
        small,
        "--weights",
        trained,
        "--out",
        tmp_path / "net",
    )
    (tmp_path / "script.py").write_text(_SCRIPT)
    output = run(tmp_path, "python --cpu script.py net/solver.prototxt", ROOT / NET, program="d2c")
    kind, total = output.splitlines()[-2].split()
    assert kind == "NesterovSolver" and output.endswith("caught\n") and "Creating layer" not in output
    assert float(total) == pytest.approx(read_weights(Model(trained).weights)["conv1"][0].sum(), rel=1e-4)
    assert list((tmp_path / "net").glob("*/net_iter_1.caffemodel"))


def test_d2c_python_passes_on_arguments_input_and_status(tmp_path):
    code = "import sys; print(sys.argv[1:], input()); sys.exit(3)"
    done = subprocess.run([BIN / "d2c", "python", "-c", code, "--cpu", "-x"], input="a", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "['--cpu', '-x'] a\n") and "Using" in done.stderr


def test_the_example_scores_a_face_as_the_library_does(trained, small, tmp_path):
    import cv2

    from python_layers.face_store import FaceStore

    face = FaceStore(str(small)).pixels(0)
    cv2.imwrite(str(tmp_path / "face.png"), face.transpose(1, 2, 0))
    model = Model(trained)
    script, deploy = ROOT / "examples/score_face.py", trained / "deploy.prototxt"
    output = run(tmp_path, "python", script, deploy, model.weights, "face.png", program="d2c")
    estimator = model.open()
    assert float(output.split()[-1]) == pytest.approx(estimator.estimate([face]).age[0], abs=0.01)
    estimator.close()
