"""The manual against the committed results and the command line."""

import re
import shlex

import pytest
from support import ROOT

from d2c.cli import build_parser
from d2c.studies.report import report_markdown, report_sheets
from d2c.studies.study import Study
from d2c.studies.verdicts import judge_claims

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_report_and_the_readmes_verdicts_come_from_the_result_files():
    study = Study(ROOT / "docs/results")
    sheets = report_sheets(study, judge_claims(study))
    assert (ROOT / "docs/results/report.md").read_text(encoding="utf-8") == report_markdown(sheets)
    shown = re.findall(r"^\| (holds|contradicted|unresolved|not run) \| (.*) \|$", PAGES[0].read_text(), re.MULTILINE)
    assert {claim: outcome for outcome, claims in shown for claim in claims.split("; ")} == {
        claim: outcome for claim, outcome, _ in sheets[0].rows
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text()
    assert [link for link in re.findall(r"\]\(([^)#]+)", text) if not (page.parent / link).exists()] == []
    for tool, command, rest in re.findall(r"^    (?:python tools/(\w+)\.py|d2c (\S+))(.*)", text, re.MULTILINE):
        assert build_parser().parse_args([command or tool.replace("_", "-"), *shlex.split(rest, comments=True)])
