"""Score a model on every test face, and write per-face predictions and a model card."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.cli.options import add_engine, add_model, announce


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_model(parser)
    add("--data", type=Path, metavar="DIR", help="default: the dataset that it was trained on")
    add(
        "--split",
        metavar="NAME",
        help="default: the run's own, or another dataset's first; `all` takes every face",
    )
    add("--validation", action="store_true", help="score the validation faces, to choose between models")
    add("--out", type=Path, metavar="DIR", help="where the predictions go; default: with the model")
    add("--replace", action="store_true", help="write over other scores in --out")
    add("--json", action="store_true")
    add_engine(parser)


def run(options: Namespace) -> None:
    from d2c.scoring.card import summary
    from d2c.scoring.evaluation import evaluate
    from d2c.scoring.model import Model
    from d2c.scoring.results import PREDICTIONS, check_destination, write_evaluation

    model = Model(options.run)
    engine = model.choose_engine(options.engine, options.device)
    announce(engine)
    evaluation = evaluate(model, options.data, options.split, "validation" if options.validation else "test", engine)
    out = options.out or evaluation.folder
    check_destination(evaluation, model, out, options.replace)
    # Printed first, so that a read-only folder does not hide the scores.
    if options.json:
        print(json.dumps(evaluation.scores | {"predictions": str(out / PREDICTIONS)}, indent=1))
    else:
        print(*summary(evaluation.scores), f"Predictions: {out / PREDICTIONS}", sep="\n")
    write_evaluation(evaluation, model, out, options.replace)
