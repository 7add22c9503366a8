"""Study files: a user's own methods, sweeps and tables."""

import csv
import json
import shutil
import subprocess
import time
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT, d2c, refusal

from d2c.datasets.table import Dataset
from d2c.errors import UserError
from d2c.files import read_csv
from d2c.spec.resolve import resolve
from d2c.studies.definition import read_definition
from d2c.studies.formats import html_cell, markdown
from d2c.studies.latex import latex
from d2c.studies.planner import Planner
from d2c.studies.progress import under_way
from d2c.studies.results import Result
from d2c.studies.sheets import Column, Number, Sheet
from d2c.studies.sources import describe
from d2c.studies.study import ON, OWN, Study

STUDY = """
title = "Huber & friends"
seeds = 2
baseline = "L1"

[settings]
trunk = "my_trunk.py"
max_iter = 20
batch_size = 8

[methods.L1]
net = "base"
label = "Net_{base}"

[methods.Huber]
net = "my_net.py"
sweep = { loss.delta = [2, 8] }

[methods."Huber as it comes"]
net = "my_net.py"
"""


def define(folder, text):
    (folder / "study.toml").write_text(text)
    return read_definition(folder / "study.toml").methods


@pytest.fixture(scope="module")
def original(caffe, small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for name in ("my_net.py", "huber_loss.py", "my_trunk.py"):
        shutil.copy(ROOT / "examples" / name, folder)
    (folder / "study.toml").write_text(f"data = {json.dumps(str(small))}\n{STUDY}")
    (folder / "output.txt").write_text(d2c("study", folder / "study.toml", "--out", folder / "out"))
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "moved")


def again(folder):
    return "study", folder / "study.toml", "--out", folder / "out"


def mae_of(run):
    with open(run / "predictions.csv", newline="") as file:
        return np.mean([abs(float(row["predicted_age"]) - int(row["age"])) for row in csv.DictReader(file)])


def test_a_seed_that_failed_makes_the_figures_provisional_until_it_is_made_up(folder):
    def caption():
        return next(iter(read_csv(folder / "out/tables/comparison.csv")))["setting"]

    assert "Provisional" not in caption()
    (blocked := folder / "out/runs/L1-holdout-seed2/in the way").mkdir(parents=True)
    assert "1 runs failed" in refusal(*again(folder), "--seeds 3")
    d2c(*again(folder), "--seeds 1 --no-test")  # which asks for no scored run
    assert "Provisional: a method has finished only 2 of the 3 seeds" in caption()
    entries = json.loads((folder / "out/tables/comparison.json").read_text())["methods"]
    assert (entries[0]["seeds_asked"], len(entries[0]["scores_by_seed"]["mae"])) == (3, 2)
    blocked.rmdir()
    d2c(*again(folder), "--seeds 3")
    assert "Provisional" not in caption()


def test_each_row_has_its_own_runs_scores(original):
    out = original / "out"
    rows = {row["Method"]: row for row in read_csv(out / "tables/comparison.csv")}
    entries = {entry["label"]: entry for entry in json.loads((out / "tables/comparison.json").read_text())["methods"]}
    names = {"Net_base": "L1", "Huber, delta = 2": "Huber-delta2", "Huber, delta = 8": "Huber-delta8"}
    maes = {label: [mae_of(out / f"runs/{name}-holdout-seed{n}") for n in (0, 1)] for label, name in names.items()}
    assert len({f"{np.mean(seeds):.2f}" for seeds in maes.values()}) == 3
    for label, seeds in maes.items():
        assert rows[label]["MAE"].startswith(f"{np.mean(seeds):.2f} ± {np.std(seeds, ddof=1):.2f} (2 seeds)")
    gain = np.mean(maes["Huber, delta = 8"]) - np.mean(maes["Net_base"])
    assert entries["Huber, delta = 8"]["difference"] == pytest.approx(gain, abs=1e-3)
    assert entries["Huber, delta = 8"]["relative_difference"] == pytest.approx(
        gain / np.mean(maes["Net_base"]), abs=1e-3
    )
    assert (
        "custom profile, 20 iterations" in rows["Net_base"]["setting"]
        and "3 comparison(s)" in rows["Net_base"]["setting"]
    )
    assert '{"delta": 8}' in (out / "runs/Huber-delta8-holdout-seed0/train_val.prototxt").read_text()
    assert {path.stem for path in out.glob("figures/*.pdf")} == {
        "differences",
        "sweep_loss.delta",
        "training",
        "validation",
    }
    assert str(original) not in "".join(path.read_text() for path in out.glob("results/*"))


def test_the_same_spec_is_trained_once_here_and_in_another_study(original, folder, small):
    assert "reused a stored result for Huber_as_it_comes-holdout-seed1" in (original / "output.txt").read_text()
    assert "finished" not in d2c(*again(folder))
    (folder / "new.toml").write_text("reuse = ['out']\n" + STUDY.replace("L1", "Plain").replace("[2, 8]", "[8]"))
    output = d2c("study", folder / "new.toml", "--data", small, "--out", folder / "new")
    assert output.count("reused") == 6 and not (folder / "new/runs").exists()


def test_a_changed_loss_or_engine_is_refused_and_retraining_keeps_the_old_results(folder):
    assert "trained on caffe, not torch" in refusal(*again(folder), "--engine torch")
    loss = folder / "huber_loss.py"
    loss.write_text(loss.read_text().replace("slope / error.size", "slope / error.size / 2"))
    assert "6 run(s)" in (message := refusal(*again(folder), "--seeds 1")) and "huber_loss.py has changed" in message
    name = "results/Huber-delta8-holdout-seed0.json"
    before = (folder / "out" / name).read_text()
    output = d2c(*again(folder), "--seeds 1 --retrain")
    assert output.count("finished") == 2 and "finished L1" not in output
    assert (folder / "out/superseded/1" / name).read_text() == before != (folder / "out" / name).read_text()
    assert not (folder / "out/figures/differences.pdf").exists()  # one seed has no interval to draw


def test_a_report_alone_takes_new_labels_but_not_new_settings(folder):
    file = folder / "study.toml"
    file.write_text(file.read_text().replace("Net_{base}", "Plain"))
    assert "Plain" in d2c(*again(folder), "--report-only")
    file.write_text(file.read_text().replace("max_iter = 20", "max_iter = 2000"))
    assert "method L1 has changed" in refusal(*again(folder), "--report-only")


def test_compare_takes_a_studys_runs_and_results(original):
    out = original / "out"
    assert not (out / "runs/L1-holdout-seed1/snapshots").exists()
    baseline = sorted(out.glob("runs/L1-*[01]"))
    output = d2c("compare", *out.glob("results/Huber-delta8-*"), "--against", *baseline)
    row = next(row for row in read_csv(out / "tables/comparison.csv") if row["Method"] == "Huber, delta = 8")
    assert row["Difference [95% interval]"] in output and "net is my_net.py against base" in output
    mixed = (out / "runs/Huber-delta2-holdout-seed0", out / "runs/Huber-delta8-holdout-seed1")
    assert "loss.delta is 2 against 8" in refusal("compare", *mixed, "--against", *baseline)


def test_a_small_study_has_the_schedule_of_our_results_unless_a_head_or_method_has_its_own(small, tmp_path):
    head = (
        (ROOT / "examples/my_net.py").read_text().replace("settings={", "defaults={'schedule.epochs': 1}, settings={")
    )
    (tmp_path / "brief.py").write_text(head)
    text = "[methods]\nplain = {}\ncapped.max_iter = 2000\nbrief.net = 'brief.py'\nfull.profile = 'paper'\n"
    study = Study(tmp_path / "out", OWN)
    study.paths[ON] = small
    study.adopt({ON: describe(Dataset(small))}, {})
    study.save()
    reopened = Study(study.folder, OWN)
    reopened.paths = study.paths
    trials = study.trials([(ON, method) for method in define(tmp_path, text).values()], seeds=1)
    plain, capped, brief, full = (Planner(reopened, "caffe").spec(trial) for trial in trials)
    ours = Result.read(ROOT / "docs/results/results/d2c-given-seed0.json")
    assert plain.to_dict()["schedule"] == ours.spec["schedule"]
    assert (capped.schedule.max_iter, capped.schedule.policy) == (2000, "steps")
    assert brief.schedule.max_iter == np.ceil(brief.facts.training_faces / 64)
    assert (full.schedule.max_iter, full.schedule.policy) == (60_000, "plateau")


def planned_spec(study, folder, net):
    (trial,) = study.trials([(ON, define(folder, f"[methods.A]\nnet = '{net}'")["A"])], seeds=1)
    return Planner(study, "caffe").spec(trial)


@pytest.mark.parametrize(
    ("faces", "iterations"),
    [(500, 12_000), (11_869, 12_000), (12_001, 24_000), (27_543, 48_000)],  # the second is UTKFace, the last WIKI
)
def test_a_new_studys_runs_grow_with_the_dataset_and_a_stored_studys_do_not(tmp_path, faces, iterations):
    def length(study):
        study.datasets = {ON: {"profile": "small", "splits": ["holdout"], "training_faces": faces}}
        return planned_spec(study, tmp_path, "d2c").schedule.max_iter

    assert length(Study(tmp_path / "out", OWN)) == iterations
    assert length(Study(ROOT / "docs/results/wiki/pilot", OWN)) == 12_000


def test_a_new_study_gives_itos_nets_the_schedule_of_their_pilot_and_a_stored_study_does_not(tmp_path):
    pilot = Study(ROOT / "docs/results/ito/pilot", OWN)

    def schedule(study, settings):
        study.datasets, study.settings = pilot.datasets, settings
        return planned_spec(study, tmp_path, "age_reg").to_dict()["schedule"]

    new = Study(tmp_path / "out", OWN)
    assert schedule(new, {}) == Result.read(pilot.result_path("age-epochs24-holdout-seed0")).spec["schedule"]
    assert schedule(new, {"max_iter": 100})["max_iter"] == 100
    assert schedule(new, {"schedule.epochs": 6})["max_iter"] == 2586
    assert (schedule(pilot, {})["max_iter"], schedule(pilot, {})["policy"]) == (2586, "fixed")


def test_a_mistake_in_the_last_method_shows_before_any_training(caffe, small, tmp_path):
    (tmp_path / "study.toml").write_text("[methods.A]\nnet = 'chl'\n[methods.B]\nnet = 'chl'\nbeta = 1\n")
    assert "method B: net chl has no beta" in refusal(
        "study", tmp_path / "study.toml", "--data", small, "--out", tmp_path / "out"
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "net"),
    [
        ("[methods.base]", "base"),
        ("[methods.CHL]\nalpha = 1", "chl"),
        ("[methods.base]\nnet = 'chl'", "chl"),
        ("[settings]\nnet = 'ldl'\n[methods.base]", "ldl"),
        ("[methods.Mine]", "d2c"),
    ],
)
def test_a_method_without_a_net_trains_the_one_that_it_is_named_after(small, tmp_path, text, net):
    (method,) = define(tmp_path, text).values()
    assert resolve({**method.settings, "data": str(small)}).net == net


def test_a_shared_sweep_compares_each_method_under_the_same_settings(tmp_path):
    text = "[sweep]\ndropout = [0, 0.5]\n[settings]\nlr = 1\n[methods.A]\n[methods.B]\nlr = 2\naugmentation = 'none'\n"
    methods = define(tmp_path, text)
    assert {name: method.baseline for name, method in methods.items()} == {
        "A-dropout0": "A-dropout0",
        "A-dropout0.5": "A-dropout0.5",
        "B-dropout0": "A-dropout0",
        "B-dropout0.5": "A-dropout0.5",
    }
    assert methods["B-dropout0.5"].settings == {"lr": 2, "augmentation": None, "dropout": 0.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = 3", "methods"),
        ("[methods.A", "line 1|end of document"),
        ("max_iter = 5\n[methods.A]", r"goes under \[settings\]"),
        ("baseline = 'B'\n[methods.A]", "unknown baseline 'B'"),
        ("[methods.A]\nseed = 1", "cannot set seed"),
        ("[methods.A]\nsweep = { beta = 1 }", "must be a list"),
        ("[methods.'a/b']\n[methods.'A B']", "both be stored as A_B"),
        ("[methods.A]\nlr = 1\ntune_lr = [1]", "both an lr and tune_lr"),
    ],
)
def test_a_wrong_study_file_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(UserError, match=f"study.toml: .*({message})"):
        define(tmp_path, text)


AWKWARD = Sheet(
    "table_x",
    "A & B",
    "100% of a_b <i>",
    [Column(""), Column("MAE", "ours")],
    [
        ["Net_{CHL}^{L2}, β = 1", Number(5.754, 2, 0.08, 3, best=True, marks="*")],
        ["[$x$] \\input{y} #", Number(10.1, 2, None, 1)],
        ["Net_{base}", Number(5.79, 2, 0.011, 3)],
    ],
)


def test_tables_have_subscripts_bold_and_marks_and_users_text_stays_text():
    text = latex(AWKWARD)
    assert r"Net$_{\mathrm{CHL}}^{\mathrm{L2}}$, $\beta$ = 1 & {\fontseries{b}\selectfont 5.75} $\pm$ 0.08\rlap" in text
    assert r"{[}\$x\${]} \textbackslash{}input\{y\} \# & 10.10\phantom{ $\pm$ 0.08}" in text
    assert all(part in text for part in (r"\label{tab:x}", r"\toprule", "{lr}", "over 3 seeds", r"100\% of a\_b"))
    assert "| Net_CHL^L2, β = 1 | **5.75** ± 0.08 (3 seeds) \\* |" in markdown(AWKWARD)
    assert html_cell("<i>_{a}") == "&lt;i&gt;<sub>a</sub>"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_compiles_and_fits_the_page(original, tmp_path):
    tables = latex(AWKWARD) + (original / "out/tables/comparison.tex").read_text(encoding="utf-8")
    page = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}" + tables + r"\end{document}"
    (tmp_path / "page.tex").write_text(page, encoding="utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "page.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0 and b"Overfull" not in done.stdout


def test_progress_within_a_run_is_read_from_its_curves(original, tmp_path):
    spec = SimpleNamespace(schedule=SimpleNamespace(max_iter=3000))
    work = SimpleNamespace(name="A", folder=original / "out/runs/L1-holdout-seed0", result=tmp_path / "none", spec=spec)
    assert under_way([work], since=0) == "A 20/3,000" and under_way([work], since=time.time() + 1) == ""
