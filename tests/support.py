import csv
import io
import json
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import cv2
import numpy as np
import pytest

from d2c.caffe.runtime import find_runtime
from d2c.cli import main
from d2c.datasets.synthetic import draw_face
from d2c.datasets.table import Face

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent


def words(*arguments):
    """Strings are split at spaces; paths and numbers stay whole."""
    return [word for one in arguments for word in (one.split() if isinstance(one, str) else [str(one)])]


def d2c(*arguments):
    with redirect_stdout(io.StringIO()) as out:
        main(words(*arguments))
    return out.getvalue()


def d2c_json(*arguments):
    return json.loads(d2c(*arguments, "--json"))


def refusal(*arguments):
    with pytest.raises(SystemExit) as stop:
        d2c(*arguments)
    assert isinstance(stop.value.code, str), f"exit status {stop.value.code} and no message"
    return stop.value.code


def start(program, *arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    return subprocess.Popen([BIN / program, *words(*arguments)], **options)


def finish(process):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    return output


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def unpack_released(folder):
    with tarfile.open(ROOT / "tests/released/version1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def steps_taken(run):
    path = run / "curves.jsonl"
    return path.read_text().count('"lr"') if path.exists() else 0


_PRELUDE = """
import json, sys, tempfile, caffe, numpy as np
given = json.loads(sys.stdin.read())
def load(text, phase=caffe.TRAIN):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        return caffe.Net(file.name, phase)
def answer(value):
    print(json.dumps(value, default=lambda array: array.tolist()))
"""


def in_caffe(script, folder=None, **given):
    """Run `script` in Caffe's own interpreter and return what it passed to `answer`."""
    runtime = find_runtime()
    command = runtime.command([runtime.python, "-c", _PRELUDE + script], [ROOT / "examples"])
    text = json.dumps(given, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    done = subprocess.run(command, input=text, capture_output=True, text=True, cwd=folder or tempfile.gettempdir())
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def relative_error(actual, expected):
    expected = np.ravel(expected).astype(float)
    return np.linalg.norm(np.ravel(actual) - expected) / max(np.linalg.norm(expected), 1e-30)


def write_faces(folder, names, ages=None, seed=0):
    random = np.random.default_rng(seed)
    for name, age in zip(names, ages or [30] * len(names), strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(cv2.imencode(".jpg", draw_face(age, "male", random))[1].tobytes())
    return folder


def portrait():
    """Grace Hopper, by the US Navy; in the public domain."""
    from matplotlib.cbook import get_sample_data

    return cv2.imread(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_labelled(folder, count, start=0):
    """Drawn faces with a table of their ages. A face depends on its number alone."""
    rows = [(f"{number}.jpg", 5 + number * 7 % 75) for number in range(start, start + count)]
    for number, (name, age) in enumerate(rows, start):
        write_faces(folder, [name], [age], seed=1000 + number)
    (folder / "labels.csv").write_text("path,age\n" + "".join(f"{name},{age}\n" for name, age in rows))
    return folder / "labels.csv"


def sides_of(data, split="holdout"):
    """Each file's part, read without the library."""
    files = {int(row["key"]): row["file"] for row in read_rows(data / "faces.csv")}
    parts = ("train", "validation", "test")
    return {files[int(key)]: p for p in parts for key in (data / f"splits/{split}/{p}.txt").read_text().split()}


def face(age=30, subject="", digest="", gender="male", race="", part=""):
    return Face("", age, gender, subject, race, part, digest, 0, 0, 0)


def write_mat(folder, site, ages):
    """IMDB-WIKI's layout, with every row passing the cleaning."""
    from scipy.io import savemat

    names = [f"{index % 3:02d}/{site}{index}.jpg" for index in range(len(ages))]
    write_faces(folder, names, ages, seed=len(site))
    count, new_year_1950 = len(ages), 712_224
    table = {
        "dob": np.full(count, new_year_1950),
        "photo_taken": 1950 + np.array(ages),
        "full_path": np.array(names, object),
        "gender": np.arange(count) % 2.0,
        "name": np.array([f"{site} {index}" for index in range(count)], object),
        "face_score": np.full(count, 3.0),
        "second_face_score": np.full(count, np.nan),
    }
    savemat(folder / f"{site}.mat", {site: table})
