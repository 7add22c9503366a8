"""The package as users install it: outside the checkout, with no extras, and not as root."""

import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from support import ROOT

NOBODY = 65534


def build_wheel(folder):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_has_every_file_of_the_packages(tmp_path):
    packed = set(zipfile.ZipFile(build_wheel(tmp_path)).namelist())
    files = (path for name in ("d2c", "python_layers") for path in (ROOT / name).rglob("*") if path.is_file())
    needed = {path.relative_to(ROOT).as_posix() for path in files if "__pycache__" not in path.parts}
    assert needed | {"d2c/studies/published.json"} <= packed


@pytest.mark.install
def test_it_works_with_the_lowest_versions_that_it_declares(caffe, tmp_path):
    dependencies = (ROOT / "pyproject.toml").read_text().partition("[project.optional-dependencies]")[0]
    declared = re.findall(r'^    "([\w-]+>=[\d.]+)', dependencies, re.MULTILINE)
    lowest = [f"{line.replace('>=', '==')}.*" for line in declared]
    python = tmp_path / "env/bin/python"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    extras = ["pytest", "hypothesis", "openpyxl", "face-recognition-models"]
    subprocess.run([python, "-m", "pip", "install", build_wheel(tmp_path), *lowest, *extras], check=True)
    tests = [f"tests/test_{name}.py" for name in ("readers", "labels", "faces", "detection", "splits")]
    tests += [f"tests/test_old_formats.py::test_{name}" for name in ("a_finished_run_and_its_dataset", "an_export")]
    subprocess.run([python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests], cwd=ROOT, check=True)


@pytest.fixture
def home():
    """Not in pytest's own folder, which other users cannot enter."""
    with tempfile.TemporaryDirectory(prefix="a new user ") as name:
        yield Path(name)


@pytest.mark.install
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_a_new_user_installs_it_and_trains_on_caffe(caffe, shared, home, way):
    if way == "wheel":
        requirement = build_wheel(home)
    else:
        subprocess.run(["git", "clone", "--quiet", "--no-hardlinks", ROOT, home / "source"], check=True)
        requirement = f"git+{(home / 'source').as_uri()}"
    (home / "my work").mkdir()
    python, user = sys.executable, {}
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", str(NOBODY), home], check=True)
        python, user = sys._base_executable, {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("D2C_", "XDG_", "PYTHON", "OMP_"))}
    environment |= {"HOME": str(home), "PATH": f"{home / 'env/bin'}{os.pathsep}{os.defpath}"}

    def run(*command, status=0):
        done = subprocess.run(command, cwd=home / "my work", env=environment, capture_output=True, text=True, **user)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    run(python, "-m", "venv", home / "env")
    run("python", "-m", "pip", "install", "--no-cache-dir", requirement)
    assert "synthetic" in run("d2c", "demo") and (home / "my work/demo/report.html").exists()
    assert "23,708 faces" in run("d2c", "make-lmdb", shared / "utkface", "--profile", "small")
    run("d2c", "train", "--max-iter", "300", "--out", "my run")
    scores = json.loads(run("d2c", "evaluate", "my run", "--json"))
    assert scores["mae"] < 0.9 * scores["constant_mae"]
    assert "age" in run("d2c", "predict", "my run", "--aligned", next((shared / "utkface").iterdir()))
    run("d2c", "make-prototxt", "--max-iter", "2", "--out", "my net")
    run("caffe", "train", "-solver", "my net/solver.prototxt")
    assert "'.[torch]'" in run("d2c", "export", "my run", status=1)
    assert "'.[torch]'" in run("d2c", "train", "--engine", "torch", "--out", "other", status=1)
    assert "'.[pretrained]'" in run("d2c", "train", "--net", "best", "--out", "other", status=1)
