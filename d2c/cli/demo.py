"""Draw synthetic faces, then build, train, score and report as with real ones."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.cli.options import add_engine

_FACES = 1500
_ITERATIONS = 240


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: %(default)s")
    add_engine(parser, gpu=False)


def build_synthetic(folder: Path, count: int) -> Path:
    from d2c.datasets.build import BuildSettings, build_dataset
    from d2c.datasets.synthetic import write_synthetic_source

    labels = write_synthetic_source(folder / "synthetic_faces", count)
    return build_dataset(
        labels, folder / "data", BuildSettings(profile="small", aligned=True, synthetic=True)
    ).folder


def run(options: Namespace) -> None:
    from d2c.caffe.runtime import default_engine
    from d2c.cli import setup
    from d2c.engines import open_engine
    from d2c.models.card import summary
    from d2c.models.evaluation import evaluate, write_evaluation
    from d2c.models.model import Model
    from d2c.nets.design import NetSettings
    from d2c.training.driver import Driver
    from d2c.training.prepare import Preparation, TrainSettings
    from d2c.training.run import open_generated

    if options.engine in (None, default_engine()):
        setup.run(options)
    engine = open_engine(options.engine)
    print(f"Drawing {_FACES} SYNTHETIC faces and training small D2C on them with {engine.name}", flush=True)
    net = NetSettings(max_iter=_ITERATIONS, batch_size=32, window=20)
    settings = TrainSettings(build_synthetic(options.out, _FACES), net)
    with open_generated(options.out / "run", Preparation(settings)) as folder:
        model = Model(Driver(folder, engine).train())
    evaluation = evaluate(model, engine=engine)
    write_evaluation(evaluation, model)
    print(*summary(evaluation.scores), sep="\n")
