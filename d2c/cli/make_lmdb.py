"""Build a dataset from photos and labels: LMDB, mean, splits, pair lists and a report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from d2c.cli.options import PROFILES, add_landmarks, at_least
from d2c.errors import UserError

_ROLES = ("path", "age", "gender", "subject", "race", "split")
_PASSED_ON = (
    *("profile", "crop", "size", "protocol", "allow_missing", "aligned", "landmarks", "seed", "replace"),
    *("images", "male", "female", "sheet", "trust", "model_labelled"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="a dataset's folder, a label table or a Caffe list file")
    add("--out", type=Path, default=Path("data/default"), metavar="DIR", help="default: %(default)s")
    add("--replace", action="store_true", help="delete another dataset in --out; default: move it aside")
    add(
        "--dataset",
        metavar="KIND",
        help="morph2, imdb-wiki, utkface, utkface-wild, fgnet, afad, agedb, cacd, folders, list or table; "
        "default: recognised",
    )
    add("--profile", choices=PROFILES, default="paper")
    add("--crop", choices=("aligned", "box"), help="default: box for IMDB-WIKI, else aligned")
    add("--size", type=at_least(int, 32), metavar="PIXELS", help="of the stored faces; default: the profile's")
    add("--aligned", action="store_true", help="the images are faces already cut out: skip detection")
    add("--protocol", metavar="NAME", help="holdout, 4fold (any count), lopo, morph, imdb-wiki or given")
    add("--train-list", type=Path, metavar="FILE")
    add("--test-list", type=Path, metavar="FILE")
    add("--subsets", type=Path, nargs=3, metavar=("S1", "S2", "S3"), help="MORPH II's three lists")
    add(
        "--allow-missing",
        action="store_true",
        help="accept a source most of whose images are absent or unusable",
    )
    add(
        "--seed",
        type=at_least(int, 0),
        default=0,
        metavar="N",
        help="for the splits and pairs that are drawn",
    )
    add("--model-labelled", action="store_true", help="some ages are a model's estimates; model cards will say so")
    add_landmarks(parser)
    table = parser.add_argument_group("label tables")
    table.add_argument("--images", type=Path, metavar="DIR", help="default: the table's folder")
    table.add_argument("--male", metavar="CODE", help="the gender column's value for male, where it holds codes")
    table.add_argument("--female", metavar="CODE", help="the same for female; any further code is then left unknown")
    table.add_argument("--sheet", metavar="NAME", help="default: every sheet of a workbook that holds labels")
    for role in _ROLES:
        table.add_argument(f"--{role}-column", metavar="NAME", help="or `none`; in a list file, the label's number")
    add(
        "--trust",
        choices=("labels", "names"),
        help="which is right, where the labels look odd or the file names differ",
    )


def run(options: Namespace) -> None:
    from d2c import api
    from d2c.machine import keep_freed_memory

    lists = [path for path in (options.train_list, options.test_list) if path]
    if len(lists) == 1 or (lists and options.subsets):
        raise UserError("give --train-list and --test-list together, or else --subsets")
    columns = {role: name for role in _ROLES if (name := getattr(options, f"{role}_column"))}
    keep_freed_memory()
    dataset = api.build_dataset(
        options.source,
        options.out,
        kind=options.dataset,
        lists=options.subsets or lists,
        columns=columns,
        **{name: getattr(options, name) for name in _PASSED_ON},
    )
    print(*dataset.summary, f"Wrote {options.out}; see {options.out / 'report.html'}", sep="\n")
