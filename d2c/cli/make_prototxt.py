"""Write a net's solver, train/val and deploy files, to edit or to run with plain `caffe train`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.cli.options import add_net, given_settings
from d2c.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    add_net(parser)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--out", type=Path, metavar="DIR")
    target.add_argument("--committed", action="store_true", help="regenerate the repository's prototxt/ instead")
    parser.add_argument("--force", action="store_true", help="replace files in --out that differ")


def run(options: Namespace) -> None:
    from d2c.files import write_file
    from d2c.nets.committed import committed_files
    from d2c.runs.folder import RunFolder
    from d2c.runs.prepare import Preparation
    from d2c.spec.resolve import resolve

    if options.committed:
        for name, text in committed_files().items():
            write_file(Path("prototxt", name), text)
        return
    out, prefix = options.out, "snapshots/net"
    if RunFolder(out).is_run():
        raise UserError(f"{out} is a run; choose another folder for --out")
    preparation = Preparation(resolve(given_settings(options)))
    contents = {path: text.encode() for path, text in preparation.prototxts(out, prefix).items()}
    contents |= {out / name: source.read_bytes() for name, source in preparation.sources.items()}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content and not options.force:
            raise UserError(f"{path} exists and differs, perhaps by your edits; --force replaces it")
    preparation.write(out, prefix)
    has_start = preparation.spec.weights or preparation.spec.pretrained
    weights = f" -weights {out / RunFolder(out).start_weights.name}" if has_start else ""
    print(f"Wrote {out}. Train with: caffe train -solver {out / 'solver.prototxt'}{weights}")
