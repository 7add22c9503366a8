"""Labels that are not what they seem are refused, and every input is used or listed."""

import zipfile

import pytest
from openpyxl import Workbook
from support import d2c, read_rows, refusal, sides_of, write_faces, write_mat

from d2c.datasets.readers import read_source
from d2c.datasets.records import TableOptions
from d2c.errors import UserError

BUILD = "make-lmdb --aligned --profile small"


def table(folder, header, rows, name="labels.csv", separator=","):
    """The first cell of each row is a file, which is made empty: reading labels opens no photo."""
    for row in rows:
        (folder / row[0]).parent.mkdir(parents=True, exist_ok=True)
        (folder / row[0]).touch()
    lines = [separator.join(map(str, row)) for row in rows]
    (folder / name).write_text("\n".join([header, *lines] if header else lines))
    return folder / name


def read(path, **options):
    return read_source(path, options=TableOptions(**options))


def column(source, name):
    return [getattr(record, name) for record in source.records]


@pytest.mark.parametrize(
    "names",
    [
        [f"{n:02d}/5550{n}_1960-01-15_2000.jpg" for n in range(0, 100, 3)],
        [f"{n:03d}/{k}.jpg" for n in range(1, 11) for k in "ab"],
        [f"{n}/{k}.jpg" for n in range(1, 61) for k in "ab"],
        [f"{n}/a.jpg" for n in range(101, 111)],
        [f"2019/{month:02d}/a.jpg" for month in (1, 2, 5, 12)],
    ],
)
def test_numbered_folders_that_are_no_ages_are_refused(tmp_path, names):
    table(tmp_path, "", [[name] for name in names]).unlink()
    with pytest.raises(UserError, match=r"(?s)\.jpg.*--trust labels"):
        read(tmp_path)
    assert len(read(tmp_path, trust="labels").records) == len(names)


def test_a_list_of_gender_and_age_needs_its_columns_named(tmp_path):
    path = table(tmp_path, "", [(f"Dr.Abc {n}.jpg", n % 2, n) for n in range(20, 30)], "list.txt", " ")
    with pytest.raises(UserError, match="--age-column 2"):
        read(path)
    source = read(path, columns={"age": "2", "gender": "1"}, male="0")
    assert (source.records[1].file, source.records[1].age, source.records[1].gender) == ("Dr.Abc 21.jpg", 21, "female")


@pytest.mark.parametrize("name", ["{age}_50_Cent{n}_0001.jpg", "{age}/111/{n}-0.jpg", "{n}_1M{age}.JPG"])
def test_shifted_ages_are_refused_and_the_names_can_settle_it(tmp_path, name):
    path = table(tmp_path, "file,age", [(name.format(age=n + 14, n=n), n) for n in range(40)])
    with pytest.raises(UserError, match=r"(?s)labelled 0, named 14.*--trust names"):
        read(path)
    assert column(read(path, trust="names"), "age") == list(range(14, 54))
    assert column(read(path, trust="labels"), "age") == list(range(40))


def test_shifted_ages_are_noticed_under_names_of_any_form(tmp_path):
    path = table(tmp_path, "file,age", [(f"{k} aged {n + 18}.png", n) for n in range(30) for k in "ab"])
    with pytest.raises(UserError, match="18 more"):
        read(path)


def test_a_few_corrected_ages_are_taken_and_counted(tmp_path):
    source = read(table(tmp_path, "file,age", [(f"{n:03d}A30.JPG", 30 if n else 50) for n in range(20)]))
    assert source.records[0].age == 50 and "1 of 20 ages differ" in " ".join(source.notes)


def test_gender_codes_the_wrong_way_round_are_caught_by_the_names(tmp_path):
    path = table(tmp_path, "file,age,sex", [(f"30_{n % 2}_0_2017011617452512{n}.jpg", 30, n % 2) for n in range(6)])
    with pytest.raises(UserError, match="6 of 6 genders differ"):
        read(path, male="1")


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        ("1 0", {"male": "1"}, ["male", "female"]),
        ("1 male F", {"male": "1"}, ["male", "male", "female"]),
        ("0 1 -1 u", {"male": "0", "female": "1"}, ["male", "female", "", ""]),
        ("H M", {"male": "H", "female": "M"}, ["male", "female"]),
        ("0 1 -1", {"male": "0"}, None),
        ("1 9", {"male": "1"}, None),
        ("H M", {"male": "H"}, None),
    ],
)
def test_a_gender_code_means_only_what_the_user_said(tmp_path, values, options, expected):
    path = table(tmp_path, "path,age,sex", [(f"{n}.jpg", 30, value) for n, value in enumerate(values.split())])
    if expected:
        assert column(read(path, **options), "gender") == expected
    else:
        with pytest.raises(UserError, match="--female CODE"):
            read(path, **options)


@pytest.mark.parametrize(("values", "message"), [("1 2 test", "mixes"), ("0 0 0 0 1 2", "codes for parts")])
def test_an_ambiguous_split_column_is_refused(tmp_path, values, message):
    path = table(tmp_path, "path,age,split", [(f"{n}.jpg", 30, value) for n, value in enumerate(values.split())])
    with pytest.raises(UserError, match=message):
        read(path)
    assert read(path, columns={"split": "none"}).protocol == "holdout"


@pytest.mark.parametrize(
    ("present", "missing"),
    [
        (["IMG_0.jpg", "ben/IMG_1.jpg"], "ben/IMG_0.jpg"),
        (["IMG_0.jpg", "ann/IMG_1.jpg"], "ben/IMG_0.jpg"),
        (["old/ben/IMG_0.jpg", "ben/IMG_1.jpg"], "ben/IMG_0.jpg"),
        (["IMG_0.jpg", "ben/IMG_1.jpg"], "D:/photos/ben/IMG_0.jpg"),
    ],
)
@pytest.mark.parametrize("namesake_is_labelled", [False, True])
def test_a_missing_photo_never_takes_its_namesake(tmp_path, present, missing, namesake_is_labelled):
    path = table(tmp_path, "path,age", [(name, 30) for name in [*present, "ann/x.jpg"]])
    lines = [line for line in path.read_text().splitlines() if namesake_is_labelled or line != f"{present[0]},30"]
    path.write_text("\n".join([*lines, f"{missing},50"]))
    assert [record.file for record in read(path).records if record.age == 50] == [missing]


def test_subjects_come_from_the_names_where_the_table_has_none(tmp_path):
    path = table(tmp_path, "path,age", [(f"{n}_Person{'AB'[n % 2]}_{20 + n}_f.jpg", 20 + n) for n in range(4)])
    assert column(read(path), "subject") == ["PersonA", "PersonB"] * 2


@pytest.mark.parametrize("name", ["Participant", "name", "Patient ID"])
def test_the_columns_are_recognised_and_reported(tmp_path, name):
    source = read(table(tmp_path, f"Photo,Age (yrs),{name},Camera", [(f"{n}.jpg", 30, "Ann", "x") for n in range(2)]))
    assert column(source, "subject") == ["ann", "ann"]
    assert source.notes == [
        f"labels.csv: path from 'Photo', age from 'Age (yrs)', subject from '{name}'; not used: 'Camera'"
    ]


def test_an_unknown_header_is_shown(tmp_path):
    with pytest.raises(UserError, match=r"Its columns: Photo, Age \(months\)"):
        read(table(tmp_path, "Photo;Age (months)", [("a.jpg", 30)], separator=";"))


def test_published_csv_files_serve_as_lists(tmp_path):
    write_faces(tmp_path / "faces", [f"{n}/p{n}.jpg" for n in range(20, 50)])
    for name, numbers in (("train", range(20, 40)), ("test", range(40, 50))):
        (tmp_path / f"{name}.csv").write_text(",age,file\n" + "".join(f"{n},{n - 20},p{n}.jpg\n" for n in numbers))
    lists = ("--train-list", tmp_path / "train.csv", "--test-list", tmp_path / "test.csv")
    assert "aged 20-49" in d2c(BUILD, tmp_path / "faces", *lists, "--out", tmp_path / "data")
    tested = {file for file, part in sides_of(tmp_path / "data", "given").items() if part == "test"}
    assert tested == {f"{n}/p{n}.jpg" for n in range(40, 50)}


def test_every_sheet_of_a_workbook_is_read_or_named(tmp_path):
    book = Workbook()
    book.active.title = "Notes"
    book.active.append(["Taken in spring"])
    for part, names in (("Train", "ab"), ("Test", "c")):
        sheet = book.create_sheet(part)
        for row in [("photo", "age", "person"), *((f"{name}.jpg", 30, f"{part}ee") for name in names)]:
            sheet.append(row)
    book["Train"].merge_cells("C2:C3")
    book.save(tmp_path / "labels.xlsm")
    source = read(tmp_path / "labels.xlsm")
    assert [(r.part, r.subject) for r in source.records] == [("train", "trainee")] * 2 + [("test", "testee")]
    assert "sheet Notes: not used" in source.notes[-1]
    book.create_sheet("More").append(["d.jpg", 30])
    book.save(tmp_path / "labels.xlsm")
    with pytest.raises(UserError, match=r"sheet More.*--sheet"):
        read(tmp_path / "labels.xlsm")
    assert column(read(tmp_path / "labels.xlsm", sheet="Test"), "file") == ["c.jpg"]


def test_unrelated_images_near_a_table_are_not_its_business(tmp_path):
    path = table(tmp_path, "path,age", [("faces/a.jpg", 30)])
    write_faces(tmp_path, ["screenshot.png", "holiday/b.jpg", "faces/forgotten.jpg"])
    assert read(path).skipped == [("faces/forgotten.jpg", "no label")]


def test_an_archive_and_a_damaged_mat_are_named_as_such(tmp_path):
    with zipfile.ZipFile(tmp_path / "faces.zip", "w") as archive:
        archive.writestr("a.jpg", "")
    for source in (tmp_path / "faces.zip", tmp_path):
        assert "is an archive; unpack it" in refusal(BUILD, source, "--out", tmp_path / "data")
    write_mat(tmp_path, "wiki", [30])
    header = (tmp_path / "wiki.mat").read_bytes()[:128]
    (tmp_path / "wiki.mat").write_bytes(header + (15).to_bytes(4, "little") + (64).to_bytes(4, "little") + bytes(64))
    assert "not a whole IMDB-WIKI label file" in refusal(BUILD, tmp_path, "--out", tmp_path / "data")


@pytest.mark.parametrize("sites", [["imdb"], ["wiki"], ["imdb", "wiki"]], ids="-".join)
def test_half_of_imdb_wiki_is_not_called_the_whole(tmp_path, sites):
    for site in sites:
        write_mat(tmp_path / f"source/{site}_crop", site, list(range(20, 40)))
    printed = d2c(BUILD, tmp_path / "source", "--out", tmp_path / "data")
    assert f"{'-'.join(sites)}: {20 * len(sites)} faces aged 20-39" in printed.split(",")[0].splitlines()


def test_a_raw_photo_is_listed_and_the_report_has_true_captions(tmp_path):
    write_faces(tmp_path / "faces", [f"{age}/a.jpg" for age in range(20, 60)])
    (tmp_path / "faces/30/b.CR2").write_bytes(b"raw")
    d2c(BUILD, tmp_path / "faces", "--out", tmp_path / "data")
    assert [row["file"] for row in read_rows(tmp_path / "data/skipped.csv")] == ["30/b.CR2"]
    ages = [int(file[:2]) for file, part in sides_of(tmp_path / "data").items() if part == "validation"]
    page = (tmp_path / "data/report.html").read_text()
    assert f"validation: {len(ages)} faces, ages {min(ages)} to {max(ages)}" in page and "age (years)" in page
