"""Write a net's solver, train/val and deploy files, to edit or to run with plain `caffe train`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.cli.options import add_net, train_settings
from d2c.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    add_net(parser)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--out", type=Path, metavar="DIR")
    target.add_argument("--committed", action="store_true", help="regenerate the repository's prototxt/ instead")
    parser.add_argument("--force", action="store_true", help="replace prototxts in --out that differ")


def run(options: Namespace) -> None:
    from d2c.files import write_file
    from d2c.nets.committed import committed_files
    from d2c.runs.prepare import START_WEIGHTS, Preparation

    if options.committed:
        for name, text in committed_files().items():
            write_file(Path("prototxt", name), text)
        return
    out, prefix = options.out, "snapshots/net"
    if (out / "run.json").exists():
        raise UserError(f"{out} is a run; choose another folder for --out")
    preparation = Preparation(train_settings(options))
    for name, text in preparation.design.texts("train_val.prototxt", prefix).items():
        path = out / f"{name}.prototxt"
        if path.exists() and path.read_bytes() != text.encode() and not options.force:
            raise UserError(f"{path} exists and differs, perhaps by your edits; --force replaces it")
    preparation.write(out, prefix)
    weights = f" -weights {out / START_WEIGHTS}" if preparation.weights_source() else ""
    print(f"Wrote {out}. Train with: caffe train -solver {out / 'solver.prototxt'}{weights}")
