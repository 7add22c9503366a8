"""The manual against the committed results and the command line."""

import re
import shlex

import pytest
from support import ROOT, d2c

from d2c.cli import build_parser
from d2c.studies.catalog import METHODS
from d2c.studies.paper_report import asked_so_far, paper_report
from d2c.studies.report import report_markdown
from d2c.studies.results import Result
from d2c.studies.study import ON, Study

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_report_and_the_readmes_verdicts_come_from_the_result_files():
    study = Study(ROOT / "docs/results")
    report = paper_report(study, asked_so_far(study))
    assert (ROOT / "docs/results/report.md").read_text(encoding="utf-8") == report_markdown(report)
    claims = {}
    for claim, outcome, *_ in report.sheets[0].rows:
        claims.setdefault(outcome, []).append(claim)
    expected = {outcome: "; ".join(texts) for outcome, texts in claims.items()}
    expected["unresolved"] = f"The other {len(claims['unresolved'])}"
    row = r"^\| (holds|contradicted|smaller than published|confounded|unresolved) \| (.*) \|$"
    assert dict(re.findall(row, PAGES[0].read_text(encoding="utf-8"), re.MULTILINE)) == expected


def test_the_manuals_new_loss_becomes_a_latex_table(caffe, small, tmp_path):
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)
    d2c("study --seeds 1 --max-iter 2 --batch-size 4", tmp_path / "log_cosh.toml", "--data", small, "--out", tmp_path)
    table = (tmp_path / "tables/comparison.tex").read_text(encoding="utf-8")
    assert len(re.findall(r"^(L1|Log-cosh, weight = (0.5|2)) & .*\d\.\d\d", table, re.MULTILINE)) == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\(([^)#]+)", text) if not (page.parent / link).exists()] == []
    for tool, command, rest in re.findall(r"^    (?:python tools/(\w+)\.py|d2c (\S+))(.*)", text, re.MULTILINE):
        assert build_parser().parse_args([command or tool.replace("_", "-"), *shlex.split(rest, comments=True)])


def test_the_pilots_tables_come_from_its_result_files():
    page = (ROOT / "docs/reproducing.md").read_text(encoding="utf-8")
    study = Study(ROOT / "docs/results/utkface")
    rates = [float(lr) for lr in re.findall(r"lr ([\d.]+) \|", page)]
    for name in ("base", "chl", "d2c"):
        results, chosen = study.tuning_results(ON, METHODS[name]), study.chosen_lr(ON, METHODS[name])
        assert min(results) < chosen < max(results) and set(results) <= set(rates)
        cells = {lr: f"{result.scores['validation_mae']:.2f}" for lr, result in results.items()}
        cells[chosen] = f"**{cells[chosen]}**"
        assert f"| `{name}` | {' | '.join(cells.get(lr, '-') for lr in rates)} |" in page
    longer = map(Result.read, Study.result_paths(ROOT / "docs/results/pilot"))
    for result in [study.tuning_results(ON, METHODS["base"])[0.001], *longer]:
        errors = result.curves["training"][1][-1], result.scores["validation_mae"]
        assert f"| {result.iterations:,} | {errors[0]:.2f} | {errors[1]:.2f} |" in page
