"""Which of the papers' exhibits a study is to have, and their report."""

from collections.abc import Iterable, Sequence

from d2c.errors import look_up
from d2c.nets.heads import HEADS
from d2c.studies.catalog import EXHIBITS, REPEATS, Figure, Table
from d2c.studies.definition import Method
from d2c.studies.figures import draw_figure
from d2c.studies.plots import Drawing, Effect, effect_plot
from d2c.studies.report import Report
from d2c.studies.scores import unfinished_notes
from d2c.studies.study import ON, Study
from d2c.studies.tables import table_sheet
from d2c.studies.verdicts import Judgement, judge_claims, judged_methods, verdict_sheet


def check_names(names: Iterable[str]) -> None:
    for name in names:
        look_up(EXHIBITS, name, "table or figure")


def possible_exhibits(study: Study, names: Sequence[str] | None) -> list[str]:
    """Of those named, or else of all, the ones whose dataset the study has."""
    possible = []
    for name, exhibit in EXHIBITS.items():
        key = study.key_of(exhibit.role)
        is_wanted = name in names if names else not (key == ON and name in REPEATS)
        has_data = exhibit.role is None or (key is not None and (name != "1" or study.datasets[key]["subsets"]))
        if is_wanted and has_data:
            possible.append(name)
    return possible


def methods_of(study: Study, names: Iterable[str]) -> list[tuple[str, Method]]:
    """With their datasets' keys. Gender nets are left out where there are no gender labels."""
    pairs = [
        (key, method)
        for exhibit in map(EXHIBITS.__getitem__, names)
        if (key := study.key_of(exhibit.role))
        for method in exhibit.methods
        if study.datasets[key]["has_gender"] or not HEADS[method.settings["net"]].gender
    ]
    return list(dict.fromkeys(pairs))


def asked_so_far(study: Study) -> list[str]:
    """Where the study has not recorded that, the exhibits for which it has every method's results."""
    if study.exhibits is not None:
        return study.exhibits
    with_methods = {name: methods_of(study, [name]) for name in possible_exhibits(study, None)}
    return [name for name, pairs in with_methods.items() if pairs and all(study.results(*pair) for pair in pairs)]


def _verdict_drawing(study: Study, key: str, judgements: list[Judgement]) -> Drawing:
    effects = [
        Effect(one.claim.text, one.difference, one.outcome, one.published)
        for one in judgements
        if not one.claim.margin and one.claim.first.metric == "mae"
    ]
    dataset = study.datasets[key]
    where = f"{dataset['name']}, {dataset['protocol']} split, {dataset['profile']} profile"
    if plot := effect_plot(effects, "MAE"):
        plot.suptitle(where, parse_math=False, fontsize="medium")
    methods = judged_methods(judgements)
    caption = " ".join([f"{where}. The papers claim a change below 0.", *unfinished_notes(study, key, methods)])
    return Drawing(f"verdicts_{key}", f"The claimed gains on {dataset['name']}", caption, plot)


def paper_report(study: Study, names: Sequence[str]) -> Report:
    exhibits = {name: exhibit for name, exhibit in EXHIBITS.items() if name in names}
    methods = methods_of(study, exhibits)
    judged = judge_claims(study, methods)
    sheets = [verdict_sheet(study, key, judgements) for key, judgements in judged.items()]
    drawings = [drawing for pair in judged.items() if (drawing := _verdict_drawing(study, *pair)).figure]
    for name, exhibit in exhibits.items():
        if isinstance(exhibit, Table) and (key := study.key_of(exhibit.role)):
            sheets.append(table_sheet(study, key, name, exhibit))
        elif isinstance(exhibit, Figure):
            drawings.append(draw_figure(study, name, exhibit))
    return Report("D2C and Ito et al., reproduced", methods, sheets, drawings)
