"""Tiny generated sets in the papers' three layouts, through every table and figure."""

import csv
import json
import os
import signal
import subprocess
from dataclasses import replace

import pytest
from support import d2c, finish, refusal, start, steps_taken, wait_for, write_faces, write_mat

from d2c.datasets.synthetic import write_synthetic_source
from d2c.files import read_csv
from d2c.studies.catalog import FIGURES, TABLES
from d2c.studies.formats import latex, markdown
from d2c.studies.study import Study
from d2c.studies.tables import is_comparable, table_sheet

pytestmark = pytest.mark.usefixtures("caffe")
TINY = "--seeds 1 --max-iter 2 --batch-size 8"


@pytest.fixture
def sources(tmp_path):
    rows = [(n // 2, n % 2, "BW"[n // 2 % 2], "MF"[n // 4 % 2], 16 + n) for n in range(60)]
    names = [f"Album2/{subject:06d}_{picture}{gender}{age}.JPG" for subject, picture, _, gender, age in rows]
    write_faces(tmp_path / "morph", names, [row[-1] for row in rows])
    with open(tmp_path / "morph/morph.csv", "w", newline="") as file:
        table = [(*row, name) for row, name in zip(rows, names, strict=True)]
        csv.writer(file).writerows([("id_num", "picture_num", "race", "gender", "age", "photo"), *table])
    write_mat(tmp_path / "imdb-wiki/imdb_crop", "imdb", list(range(20, 50)))
    write_mat(tmp_path / "imdb-wiki/wiki_crop", "wiki", list(range(20, 40)))
    # Drawings are no faces to dlib, so the two aligned sets are built without detection.
    d2c("make-lmdb --aligned --profile small", tmp_path / "morph", "--out", tmp_path / "morph2")
    d2c(
        "make-lmdb --aligned --profile small --protocol 2fold",
        write_synthetic_source(tmp_path / "web", 40),
        "--out",
        tmp_path / "webface",
    )
    return ("--morph2", tmp_path / "morph2", "--webface", tmp_path / "webface", "--imdb-wiki", tmp_path / "imdb-wiki")


def test_every_table_and_figure_and_a_kill_midway(sources, tmp_path):
    out = tmp_path / "out"
    command = ("d2c", "reproduce --profile small", TINY, *sources, "--out", out)
    process = start(*command)
    wait_for(lambda: len(list(out.glob("results/*.json"))) >= 24, 400)
    process.kill()
    process.communicate()
    finished = {path: path.stat().st_mtime_ns for path in out.glob("results/*.json")}
    output = finish(start(*command))
    assert all(
        path.stat().st_mtime_ns == written and f"finished {path.stem}\n" not in output
        for path, written in finished.items()
    )

    for name in TABLES:
        assert (out / f"tables/table_{name}.tex").exists()
        for row in read_csv(out / f"tables/table_{name}.csv"):
            ours = [cell for column, cell in row.items() if "(ours)" in column]
            assert ours and "not run" not in ours, (name, row)
            assert "small profile" in row["setting"] and ("NOT comparable" in row["setting"] or "beta" in name)
    page = (out / "report.html").read_text()
    assert (
        all(figure.title in page for figure in FIGURES.values()) and "Not run." not in page and "Not drawn" not in page
    )
    assert 'src="http' not in page and "BIF (quoted)" in page
    verdicts = [row["Verdict"] for path in out.glob("tables/verdicts_*.csv") for row in read_csv(path)]
    assert verdicts == ["unresolved"] * 22  # one seed decides nothing
    assert not list(out.glob("runs/*/snapshots/*.solverstate")) and not list(out.glob("runs/*-s2-*/snapshots"))


def test_one_failure_stops_no_other_run_and_is_never_filled_from_the_paper(small, tmp_path):
    command = ("reproduce --tables 2", TINY, "--on", small, "--out", tmp_path)
    assert "2 runs to do" in d2c(*command, "--dry-run") and not list(tmp_path.iterdir())
    blocked = tmp_path / "runs/base-holdout-seed0/in the way"
    blocked.mkdir(parents=True)
    assert "1 runs failed" in refusal(*command)
    base, chl = read_csv(tmp_path / "tables/table_2.csv")
    mae = json.loads((tmp_path / "results/chl-holdout-seed0.json").read_text())["scores"]["mae"]
    assert base["Average (ours)"] == "not run" and chl["Average (ours)"].startswith(f"{mae:.2f} (1 seed)")
    assert not list(tmp_path.glob("tables/verdicts*"))  # the faces are synthetic
    assert "use a new --out" in refusal(*command, "--max-iter 3")


def test_only_the_papers_own_setting_is_comparable_and_captions_stay_text(tmp_path):
    study = Study(tmp_path)
    about = {
        "name": "a_&<b>|",
        "count": 55_134,
        "youngest": 16,
        "oldest": 77,
        "protocol": "morph",
        "split_description": "",
    }
    study.datasets = {"morph2": about | {"profile": "paper", "splits": ["s1", "s2"]}}
    sheet = table_sheet(study, "2", TABLES["2"])
    assert is_comparable(study, "morph2") and sheet.rows[0] == ["Net_base", *["not run"] * 3, "3.31", "3.30", "3.31"]
    assert r"a\_\&\textless{}b" in latex(sheet) and "paper profile" in latex(sheet) and r"\<b\>\|" in markdown(sheet)
    study.budget = replace(study.budget, max_iter=10)
    assert not is_comparable(study, "morph2")


def test_compare_pairs_a_users_runs(small, tmp_path):
    for name, rate in (("a", 3e-4), ("b", 1e-9)):
        for seed in range(3):
            d2c(
                f"train --net base --max-iter 30 --batch-size 8 --rate {rate} --seed {seed} --data",
                small,
                "--out",
                tmp_path / f"{name}{seed}",
            )
    learnt, idle = (sorted(tmp_path.glob(f"{name}?")) for name in "ab")
    assert "The first is better: holds" in d2c("compare", *learnt, "--against", *idle)
    assert "repeat a seed" in refusal("compare", learnt[0], learnt[0], "--against", *idle[:2])


@pytest.mark.slurm
def test_a_requeued_slurm_job_resumes(small, tmp_path):
    options = os.environ.get("D2C_TEST_SLURM", "time=10")
    process = start(
        "d2c",
        "reproduce --tables 10 --seeds 1 --max-iter 600 --batch-size 8 --slurm",
        options,
        "--on",
        small,
        "--out",
        tmp_path,
    )
    run = tmp_path / "runs/d2c-holdout-seed0"
    wait_for(lambda: steps_taken(run) > 20)
    (log,) = (tmp_path / "slurm").glob("*_log.out")
    job = log.name.split("_")[0]
    subprocess.run(["scancel", f"--signal={signal.SIGUSR2.name}", job], check=True)  # the warning before a time limit
    wait_for(lambda: b"PD" in subprocess.run(["squeue", "-h", "-j", job], capture_output=True).stdout)
    subprocess.run(["scontrol", "update", f"job={job}", "StartTime=now"], check=True)
    finish(process)
    assert "Resuming from" in (run / "engine.log").read_text() and steps_taken(run) == 600
