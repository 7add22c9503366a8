"""Score a model on every test face, and write per-face predictions and a model card."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.cli.options import add_engine


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run, the folder that `caffe train` wrote to, or a caffemodel")
    add("--data", type=Path, metavar="DIR", help="default: the dataset that it was trained on")
    add(
        "--split",
        metavar="NAME",
        help="default: the run's own, or another dataset's first; `all` takes every face",
    )
    add("--validation", action="store_true", help="score the validation faces, to choose between models")
    add("--out", type=Path, metavar="DIR", help="where the predictions go; default: with the model")
    add("--json", action="store_true")
    add_engine(parser)


def run(options: Namespace) -> None:
    from dataclasses import replace

    from d2c.engines import open_engine
    from d2c.scoring.card import summary
    from d2c.scoring.evaluation import evaluate, write_evaluation
    from d2c.scoring.model import Model

    engine = open_engine(options.engine, options.device) if options.engine or options.device is not None else None
    model = Model(options.run)
    evaluation = evaluate(model, options.data, options.split, "validation" if options.validation else "test", engine)
    evaluation = replace(evaluation, folder=options.out or evaluation.folder)
    predictions = evaluation.folder / "predictions.csv"
    if options.json:
        print(json.dumps(evaluation.scores | {"predictions": str(predictions)}, indent=1))
    else:
        print(*summary(evaluation.scores), f"Predictions: {predictions}", sep="\n")
    write_evaluation(evaluation, model)
