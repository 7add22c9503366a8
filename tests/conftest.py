import os

# The tests run two at a time.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import signal
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings
from support import d2c, unpack_released

from d2c.caffe.runtime import default_engine, find_runtime
from d2c.datasets.build import build_synthetic

# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

_MODELS = Path(find_spec("face_recognition_models").origin).parent / "models"
os.environ["D2C_LANDMARKS"] = str(_MODELS / "shape_predictor_5_face_landmarks.dat")


@pytest.fixture(scope="session")
def caffe():
    """Where a build exists, a missing Caffe is a failure."""
    if default_engine() != "caffe":
        pytest.skip("no Caffe build exists for this platform")
    return find_runtime()


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "datasets"
    if not folder.is_dir():
        pytest.skip(f"the real faces in {folder} are absent")
    return folder


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return build_synthetic(tmp_path_factory.mktemp("small"), 400)


@pytest.fixture(scope="session")
def paper(tmp_path_factory):
    return build_synthetic(tmp_path_factory.mktemp("paper"), 40, "paper")


@pytest.fixture(scope="session")
def trained(caffe, small, tmp_path_factory):
    """A run of D2C with a gender head that has learnt the synthetic faces."""
    run = tmp_path_factory.mktemp("trained") / "run"
    d2c("train --net d2c_gender --max-iter 250 --batch-size 16 --window 25 --data", small, "--out", run)
    return run


@pytest.fixture
def released(tmp_path):
    """What the first release stored about a few drawn faces; tests/released/make.sh lists it."""
    return unpack_released(tmp_path / "released")
