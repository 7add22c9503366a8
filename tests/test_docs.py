"""The manual against the committed results and the command line."""

import re
import shlex

import numpy as np
import pytest
from support import ROOT, d2c

from d2c.cli import build_parser
from d2c.studies.catalog import METHODS
from d2c.studies.paper_report import asked_so_far, methods_of, paper_report
from d2c.studies.report import report_markdown
from d2c.studies.results import Result
from d2c.studies.scores import seed_values
from d2c.studies.study import ON, Study
from d2c.studies.verdicts import judge_claims

RESULTS = ROOT / "docs/results"
D2C_STUDIES = [RESULTS, RESULTS / "wiki"]
STUDIES = [*D2C_STUDIES, RESULTS / "ito"]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES += [folder / "README.md" for folder in STUDIES]


@pytest.mark.parametrize("folder", STUDIES, ids=lambda folder: folder.name)
def test_the_report_comes_from_the_result_files(folder):
    study = Study(folder)
    report = paper_report(study, asked_so_far(study))
    assert (folder / "report.md").read_text(encoding="utf-8") == report_markdown(report)


def test_the_readmes_figures_come_from_the_result_files():
    study, readme = Study(RESULTS), PAGES[0].read_text(encoding="utf-8")
    report = paper_report(study, asked_so_far(study))
    expected = []
    for one in judge_claims(study, report.methods)[ON]:
        low, high = (100 * end / one.difference.reference for end in one.difference.interval())
        ours = f"{one.difference.relative:+.1%} ({low:+.1f} to {high:+.1f})"
        published = "" if one.published is None else f"{one.published:+.1%}"
        expected.append(f"| {one.claim.text} | {published} | {ours} | {one.outcome} |")
    row = r"^\|.* \| (?:holds|contradicted|smaller than published|confounded|collapsed|unresolved) \|$"
    assert re.findall(row, readme, re.MULTILINE) == expected
    errors = list(seed_values(study, ON, METHODS["d2c"], "mae").values())
    assert f"the mean of {len(errors)} seeds | {np.mean(errors):.2f} |" in readme


@pytest.mark.parametrize("folder", STUDIES, ids=lambda folder: folder.name)
def test_the_results_drop_no_seed(folder):
    study = Study(folder)
    seeds = [list(study.results(*pair)) for pair in methods_of(study, asked_so_far(study))]
    assert seeds[0] and seeds == [list(range(len(seeds[0])))] * len(seeds)


def test_the_manuals_new_loss_becomes_a_latex_table(caffe, small, tmp_path):
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)
    d2c("study --seeds 1 --max-iter 2 --batch-size 4", tmp_path / "log_cosh.toml", "--data", small, "--out", tmp_path)
    table = (tmp_path / "tables/comparison.tex").read_text(encoding="utf-8")
    assert len(re.findall(r"^(L1|Log-cosh, weight = (0.5|2)) & .*\d\.\d\d", table, re.MULTILINE)) == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\(([^)#]+)", text) if not (page.parent / link).exists()] == []
    for tool, command, rest in re.findall(r"^    (?:python tools/(\w+)\.py|d2c (\S+))(.*)", text, re.MULTILINE):
        assert build_parser().parse_args([command or tool.replace("_", "-"), *shlex.split(rest, comments=True)])


@pytest.mark.parametrize("folder", D2C_STUDIES, ids=lambda folder: folder.name)
def test_the_pilots_tables_come_from_its_result_files(folder):
    page = (folder / "README.md").read_text(encoding="utf-8")
    study = Study(folder)
    for name in ("base", "chl", "d2c"):
        results, chosen = study.tuning_results(ON, METHODS[name]), study.chosen_lr(ON, METHODS[name])
        cells = {lr: f"{result.scores['validation_mae']:.2f}" for lr, result in results.items()}
        if not chosen:
            assert not study.results(ON, METHODS[name])
        assert_search_row(page, f"`{name}`", cells, chosen)
    assert length_row(study.tuning_results(ON, METHODS["base"])[0.001]) in page


@pytest.mark.parametrize(
    ("net", "judge", "digits"), [("age_reg", "MAE", 2), ("dmtl", "MAE", 2), ("gender_cls", "loss", 3)]
)
def test_the_search_for_itos_rates_comes_from_its_result_files(net, judge, digits):
    page = (RESULTS / "ito/README.md").read_text(encoding="utf-8")
    study, method = Study(RESULTS / "ito"), METHODS[f"{net}-wrn16_8"]
    results, chosen = study.tuning_results(ON, method), study.chosen_lr(ON, method)
    assert chosen
    cells = {lr: f"{one.scores.get('validation_mae', one.validation_loss):.{digits}f}" for lr, one in results.items()}
    assert_search_row(page, f"`{net}` | {judge}", cells, chosen)


def assert_search_row(page, heading, cells, chosen):
    """The page has every rate that was tried, with the choice in bold and not at an edge."""
    rates = [float(lr) for lr in re.findall(r"lr ([\d.]+) \|", page)]
    assert set(cells) <= set(rates)
    if chosen:
        assert min(cells) < chosen < max(cells)
        cells = cells | {chosen: f"**{cells[chosen]}**"}
    assert f"| {heading} | {' | '.join(cells.get(lr, '-') for lr in rates)} |" in page


def length_row(result):
    errors = result.curves["training"][1][-1], result.scores["validation_mae"]
    return f"| {result.iterations:,} | {errors[0]:.2f} | {errors[1]:.2f} |"


@pytest.mark.parametrize("folder", STUDIES, ids=lambda folder: folder.name)
def test_each_run_that_tries_a_length_is_in_its_pilots_table(folder):
    page = (folder / "README.md").read_text(encoding="utf-8")
    rows = [length_row(Result.read(path)) for path in Study.result_paths(folder / "pilot")]
    assert rows and [row for row in rows if row not in page] == []
