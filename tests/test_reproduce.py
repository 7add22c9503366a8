"""Tiny generated sets in the papers' three layouts, through every table and figure."""

import csv
import json
import os
import signal
import subprocess

import numpy as np
import pytest
from support import d2c, finish, refusal, start, steps_taken, wait_for, write_faces, write_mat

from d2c.datasets.synthetic import write_synthetic_source
from d2c.files import read_csv
from d2c.studies.catalog import FIGURES, TABLES
from d2c.studies.claims import CLAIMS
from d2c.studies.published import is_comparable, published_change
from d2c.studies.results import Result
from d2c.studies.sheets import plain
from d2c.studies.study import Study
from d2c.studies.tables import table_sheet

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


def expected_cells():
    """For each of our cells: its table, row and column, and the runs whose mean it must show."""
    nets = {"Net_base": "base", "Net_base^Aug": "base_aug", "Net_CHL": "chl", "Net_CHL^L2": "chl_l2"}
    nets |= {"Net_CLC": "clc", "Net_LDL": "ldl", "Net_D2C": "d2c"}
    rows = {"base chl": "2 3", "clc ldl chl": "6 7", "chl d2c": "8 9", "d2c": "10 11"}
    rows |= {"base base_aug chl": "aug aug-webface", "chl chl_l2": "l2 l2-webface"}
    sides = {"morph2": {"S2+S3": "s1", "S1+S3": "s2"}, "webface": {"Fold 1": "fold1", "Fold 2": "fold2"}}
    for index, (key, splits) in enumerate(sides.items()):
        for label, net in nets.items():
            for table in (tables.split()[index] for names, tables in rows.items() if net in names.split()):
                yield table, label, "Average", [f"{key}-{net}-{split}" for split in splits.values()]
                for column, split in splits.items() if table in ["2", "3", "6", "7", "8", "9"] else []:
                    yield table, label, column, [f"{key}-{net}-{split}"]
            for t in (6, 5, 4) if net in ("base", "chl") else []:
                yield "45"[index], label, f"T = {t}", [f"{key}-{net}-T{t}-{split}" for split in splits.values()]
        for beta in ("0", "0.25", "0.5", "1"):
            run = f"{key}-d2c-beta{beta}-val-{next(iter(splits.values()))}"
            yield ("beta", "beta-webface")[index], f"β = {beta}", "Validation", [run]
    trunks = {"AlexNet": "alexnet64", "VGG-16": "vgg16", "ResNet-152": "resnet152", "WRN-16-8": "wrn16_8"}
    ito = {
        ("I", f"{label}, {analysis}"): (f"age_{kind}-{trunk}", f"gender_{kind}-{trunk}")
        for label, trunk in trunks.items()
        for analysis, kind in (("classification", "cls"), ("regression", "reg"))
    }
    ito["II", "WRN + STL"], ito["II", "WRN + DMTL"] = ("age_reg-wrn16_8", "gender_cls-wrn16_8"), ("dmtl-wrn16_8",) * 2
    for (table, label), (age, gender) in ito.items():
        yield table, label, "Age MAE", [f"imdb_wiki-{age}-imdb-wiki"]
        yield table, label, "Gender accuracy (%)", [f"imdb_wiki-{gender}-imdb-wiki"]


def score_from_predictions(run, column):
    (path,) = run.glob("**/predictions.csv")
    faces = list(read_csv(path))
    if "Gender" in column:
        return 100 * np.mean([face["predicted_gender"] == face["gender"] for face in faces])
    return np.mean([abs(float(face["predicted_age"]) - int(face["age"])) for face in faces])


def assert_runs_are_what_their_names_say(out):
    for path in out.glob("runs/*-seed0/run.json"):
        spec = json.loads(path.read_text())["spec"]
        split, _, missing = spec["split"].partition("-T")
        parts = [spec["net"], spec["trunk"] if spec["trunk"] != "alexnet" else "", missing and f"T{missing}"]
        if spec["trunk"] == "alexnet" and not spec["whole"]:
            parts += [f"beta{spec['loss']['beta']}" if spec["net"] == "d2c" else "", "val"]
        assert path.parent.name.split("-", 1)[1] == "-".join(filter(None, [*parts, split, "seed0"]))


def test_every_table_and_figure_and_a_kill_midway(sources, tmp_path):
    out = tmp_path / "out"
    # One lr spares the searches of Ito's 17 nets; the next test runs three of them.
    command = ("d2c", "reproduce --profile small --set lr=0.001", TINY, *sources, "--out", out)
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

    tables = {name: {row[""]: row for row in read_csv(out / f"tables/table_{name}.csv")} for name in TABLES}
    checked = set()
    for name, label, column, runs in expected_cells():
        mean = np.mean([score_from_predictions(out / f"runs/{run}-seed0", column) for run in runs])
        assert float(tables[name][label][f"{column} (ours)"].split()[0]) == pytest.approx(mean, abs=0.0051)
        checked.add((name, label, f"{column} (ours)"))
    assert_runs_are_what_their_names_say(out)
    for name, rows in tables.items():
        assert (out / f"tables/table_{name}.tex").exists()
        for label, row in rows.items():
            assert "not run" not in row.values(), (name, row)
            assert "small profile" in row["setting"] and ("NOT comparable" in row["setting"] or "beta" in name)
            scores = [
                column for column in row if "(ours)" in column and row[column] and column[:3] not in ("Tim", "MAE")
            ]
            assert name == "1" or {(name, label, column) for column in scores} <= checked
    page = (out / "report.html").read_text()
    assert (
        all(f'href="#drawing-{name}"' in page for name in FIGURES)
        and "Not run." not in page
        and "Not drawn" not in page
    )
    assert {path.stem for path in out.glob("figures/*.pdf")} >= FIGURES.keys() - {"fig11"}  # no pair may be mended
    assert 'src="http' not in page and "BIF (quoted)" in page
    verdicts = [row for path in out.glob("tables/verdicts_*.csv") for row in read_csv(path)]
    assert len(verdicts) == len(CLAIMS)
    # One seed decides nothing, and after two iterations many of the nets still predict a constant.
    assert {row["Verdict"] for row in verdicts if row["Seeds"]} == {"unresolved", "collapsed"}
    assert not list(out.glob("runs/*/snapshots/*.solverstate")) and not list(out.glob("runs/*-s2-*/snapshots"))


def test_each_of_itos_nets_is_trained_at_the_lr_that_its_own_search_found(tmp_path):
    write_mat(tmp_path / "source/imdb_crop", "imdb", list(range(20, 50)))
    write_mat(tmp_path / "source/wiki_crop", "wiki", list(range(20, 40)))
    out = tmp_path / "out"
    d2c("reproduce --profile small --tables II", TINY, "--imdb-wiki", tmp_path / "source", "--out", out)
    for net in ("age_reg", "gender_cls", "dmtl"):
        stem = f"imdb_wiki-{net}-wrn16_8-imdb-wiki"
        tried = [Result.read(path) for path in out.glob(f"results/{stem}-rate*.json")]
        errors = {one.spec["solver"]["lr"]: one.scores.get("validation_mae", one.validation_loss) for one in tried}
        assert {one.spec["net"] for one in tried} == {net} and errors.keys() >= {0.001, 0.003, 0.01, 0.03}
        trained = Result.read(out / f"results/{stem}-seed0.json")
        assert trained.spec["solver"]["lr"] == min(sorted(errors), key=errors.get)


def test_one_failure_stops_no_other_run_and_is_never_filled_from_the_paper(small, tmp_path):
    command = ("reproduce --tables 2", TINY, "--on", small, "--out", tmp_path)
    assert "2 runs to do" in d2c(*command, "--dry-run") and not list(tmp_path.iterdir())
    d2c("reproduce --tables fig5", TINY, "--on", small, "--out", tmp_path)
    blocked = tmp_path / "runs/base-holdout-seed0/in the way"
    blocked.mkdir(parents=True)
    assert "1 runs failed" in refusal(*command)
    base, chl = read_csv(tmp_path / "tables/table_2.csv")
    mae = json.loads((tmp_path / "results/chl-holdout-seed0.json").read_text())["scores"]["mae"]
    assert base["Average (ours)"] == "not run" and chl["Average (ours)"].startswith(f"{mae:.2f} (1 seed)")
    # Only what was asked for, and no verdicts, as the faces are synthetic.
    assert {path.stem for path in tmp_path.glob("[tf]*/*")} == {"table_2", "fig5"}
    assert "use a new --out" in refusal(*command, "--max-iter 3")
    for engine in ("torch", "torch --bf16"):  # in the same cell, or in one that would be compared with it
        assert f"not {engine.replace('--', '')}" in refusal(*command, "--tables 8 --seeds 2 --engine", engine)


@pytest.mark.parametrize("name", ["tables/table_2.tex", "figures/fig5.png", "report.md", "study.json"])
def test_files_that_are_not_ours_are_left_alone(small, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert str(tmp_path) in refusal("reproduce --tables fig5 2", TINY, "--on", small, "--out", tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_an_edited_label_is_noticed(tmp_path):
    ages = list(range(20, 40))
    write_mat(tmp_path / "source/wiki_crop", "wiki", ages)
    command = ("reproduce --profile small --tables fig5 --imdb-wiki", tmp_path / "source", "--out", tmp_path / "out")
    d2c(*command)
    d2c(*command)
    write_mat(tmp_path / "source/wiki_crop", "wiki", [*ages[:-1], 50])
    assert "have changed" in refusal(*command)


def test_a_claims_published_effect_comes_from_its_own_table():
    changes = {(claim.role, claim.text): published_change(claim.role, claim.first, claim.second) for claim in CLAIMS}
    assert changes["morph2", "CHL beats base"] == pytest.approx(3.16 / 3.31 - 1)
    assert changes["webface", "D2C beats CHL"] == pytest.approx(6.04 / 6.12 - 1)
    assert changes["imdb_wiki", "DMTL helps age"] == pytest.approx(7.217 / 7.327 - 1)
    assert changes["imdb_wiki", "WRN beats AlexNet for gender"] == pytest.approx(6.43 / 8.47 - 1)
    assert changes["morph2", "β = 1 beats β = 0"] is None


def test_only_the_papers_own_setting_is_comparable(tmp_path):
    study = Study(tmp_path)
    about = {
        "name": "morph2",
        "count": 55_134,
        "youngest": 16,
        "oldest": 77,
        "protocol": "morph",
        "split_description": "",
    }
    study.datasets = {"morph2": about | {"profile": "paper", "splits": ["s1", "s2"]}}
    row = [plain(str(cell)) for cell in table_sheet(study, "morph2", "2", TABLES["2"]).rows[0]]
    assert is_comparable(study, "morph2") and row == ["Net_base", *["not run"] * 3, "3.31", "3.30", "3.31"]
    study.settings = {"schedule.max_iter": 10}
    assert not is_comparable(study, "morph2")


def test_compare_pairs_a_users_runs(small, tmp_path):
    for name, lr in (("a", 3e-4), ("b", 1e-9)):
        for seed in range(3):
            d2c(
                f"train --net base --max-iter 30 --batch-size 8 --lr {lr} --seed {seed} --data",
                small,
                "--out",
                tmp_path / f"{name}{seed}",
            )
    learnt, idle = (sorted(tmp_path.glob(f"{name}?")) for name in "ab")
    output = d2c("compare", *learnt, "--against", *idle)
    assert "The first is better: holds" in output
    assert all(f"{run.name}/snapshots" in output for run in idle) and "PREDICTS A CONSTANT" in output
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


@pytest.mark.slurm
def test_a_stopped_study_cancels_its_slurm_jobs(small, tmp_path):
    options = os.environ.get("D2C_TEST_SLURM", "time=10")
    command = "reproduce --tables 10 --seeds 3 --batch-size 8 --slurm"
    process = start("d2c", command, options, "--on", small, "--out", tmp_path)
    wait_for(lambda: steps_taken(tmp_path / "runs/d2c-holdout-seed0") > 3)
    job = next((tmp_path / "slurm").glob("*_log.out")).name.split("_")[0]
    queued = ["squeue", "--noheader", "--states=PENDING,RUNNING", "--jobs", job]
    assert subprocess.check_output(queued)
    process.terminate()
    process.communicate()
    assert not subprocess.check_output(queued)
