"""Write a split's curriculum pair lists; later runs on that split follow their gaps."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.cli.options import at_least
from d2c.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DIR", help="a built dataset")
    add("--split", metavar="NAME", help="default: the dataset's first")
    curriculum = parser.add_mutually_exclusive_group()
    curriculum.add_argument("--stages", type=at_least(int, 1), default=5, metavar="N", help="evenly falling gaps (5)")
    curriculum.add_argument("--gaps", type=at_least(int, 0), nargs="+", metavar="YEARS", help="each stage's least gap")
    add("--seed", type=at_least(int, 0), default=0, metavar="N")
    add("--out", type=Path, metavar="DIR", help="leave the dataset's lists alone; train on these with --pairs")


def run(options: Namespace) -> None:
    from d2c.datasets.pairs import falling_gaps, write_pairs
    from d2c.datasets.table import Dataset

    dataset = Dataset(options.data)
    split, stored = dataset.split(options.split), dataset.split_folder(options.split)
    if split.name != stored.name and not options.out:
        raise UserError(f"split {split.name} has no folder in the dataset; name one with --out")
    ages = dataset.ages[split.train]
    gaps, out = options.gaps or falling_gaps(ages, options.stages), options.out or stored / "pairs"
    write_pairs(out, split.train, ages, gaps, options.seed, dataset.fingerprint)
    print(f"Wrote {out}: split {split.name}, least age gap by stage {', '.join(map(str, gaps))}")
