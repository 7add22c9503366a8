"""Labels, from every layout and from tables as people save them."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from support import write_faces, write_mat

from d2c.datasets.readers import read_source
from d2c.datasets.records import TableOptions
from d2c.errors import UserError
from d2c.files import read_csv, write_csv


def labels(source):
    return [(r.file, r.age, r.gender, r.subject) for r in source.records]


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [
        ("utkface", "25_1_3_20170116174525125.jpg.chip.jpg", (25, "female", "")),
        ("utkface", "39_0_20170116174525125.jpg.chip.jpg", (39, "male", "")),
        ("utkface-wild", "part1/25_1_3_20170116174525125.jpg", (25, "female", "")),
        ("morph2", "Album2/009055_01M54.JPG", (54, "male", "9055")),
        ("fgnet", "images/001A43b.JPG", (43, "", "001")),
        ("afad", "AFAD-Full/23/112/5471-0.jpg", (23, "female", "5471")),
        ("agedb", "12_MariaCallas_35_f.jpg", (35, "female", "MariaCallas")),
        ("cacd", "53_Robin_Williams_0001.jpg", (53, "", "Robin_Williams")),
        ("cacd", "30_50_Cent_0001.jpg", (30, "", "50_Cent")),
        ("folders", "007/a photo.PNG", (7, "", "")),
    ],
)
def test_layouts_are_recognised_from_names(tmp_path, kind, name, expected):
    source = read_source(write_faces(tmp_path, [name, "__MACOSX/._x.jpg"]))
    assert (source.kind, labels(source), source.skipped) == (kind, [(name, *expected)], [])


def test_wiki_mat_cleans_to_the_papers_rows(shared):
    source = read_source(shared / "wiki_crop")
    assert len(source.records) == 38_138 == 62_328 - sum(source.cleaning.values())
    assert sum(record.age for record in source.records) == 1_454_060
    assert [sum(r.gender == gender for r in source.records) for gender in ("female", "male")] == [9_537, 28_601]


def test_every_utkface_file_is_read(shared):
    source = read_source(shared / "utkface")
    assert (len(source.records), source.skipped) == (23_708, [])
    assert sum(not record.race for record in source.records) == 3


def test_imdb_trains_and_wiki_tests(tmp_path):
    write_mat(tmp_path / "imdb_crop", "imdb", [20, 101, 30])
    write_mat(tmp_path / "wiki_crop", "wiki", [40, 50])
    source = read_source(tmp_path)
    assert [(r.age, r.gender, r.part) for r in source.records] == [
        (20, "female", "train"),
        (30, "female", "train"),
        (40, "female", "test"),
        (50, "male", "test"),
    ]
    assert source.cleaning["imdb: age outside 0-100"] == 1


def test_morphs_csv_finds_padded_and_unpadded_names(tmp_path):
    write_faces(tmp_path, ["Album2/009055_0M54.JPG", "Album2/019066_01F40.JPG"])
    (tmp_path / "morph.csv").write_text(
        "id_num,picture_num,dob,doa,race,gender,facial_hair,age,age_diff,glasses,photo\n"
        "9055,0,02/09/1949,05/05/2003,W,M,NULL,54,NULL,NULL,Album2/009055_00M54.JPG\n"
        "19066,1,01/01/1963,05/05/2003,B,F,NULL,40,NULL,NULL,Album2/019066_1F40.JPG\n"
    )
    source = read_source(tmp_path)
    assert (source.kind, source.protocol, source.skipped) == ("morph2", "morph", [])
    assert [(r.subject, r.race, r.age) for r in source.records] == [("9055", "white", 54), ("19066", "black", 40)]


def test_appa_reals_table_per_split(tmp_path):
    for part in ("train", "valid", "test"):
        write_faces(tmp_path, [f"{part}/0.jpg"])
        (tmp_path / f"gt_avg_{part}.csv").write_text(
            "file_name,num_ratings,apparent_age_avg,apparent_age_std,real_age\n0.jpg,13,5.5,1.1,4\n"
        )
    parts = {r.file: (r.part, r.age) for r in read_source(tmp_path).records}
    assert parts == {"train/0.jpg": ("train", 4), "valid/0.jpg": ("validation", 4), "test/0.jpg": ("test", 4)}
    apparent = read_source(tmp_path, options=TableOptions({"age": "apparent_age_avg"}))
    assert {r.age for r in apparent.records} == {6}


NAMES = ["my photos/Zoë, 1.JPG", "b.jpg"]
EXPECTED = [(NAMES[0], 24, "female", "7"), (NAMES[1], 61, "", "x")]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_faces(tmp_path_factory.mktemp("photos"), NAMES)


@given(
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([["path", "age", "gender", "subject"], ["File Name", " AGE ", "Sex", "Person ID"]]),
    st.lists(st.booleans(), min_size=4, max_size=4),
)
def test_a_table_reads_the_same_however_it_was_saved(photos, delimiter, encoding, newline, header, habits):
    title, blanks, windows, comma = habits
    path = "C:\\Users\\me\\My Photos\\Zoë, 1.jpg" if windows else NAMES[0]
    rows = [["Ages, 2024"], []] * title + [header, [path, "23,5" if comma else "23.5", "F", "007"]]
    rows += [["", "", "", ""]] * blanks + [["./b.jpg", "61", "", "X"]]
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=newline).writerows(rows)
    (photos / "t.csv").write_bytes(text.getvalue().encode(encoding))
    assert labels(read_source(photos / "t.csv")) == EXPECTED


def test_xlsx_and_caffe_lists(photos):
    book = Workbook()
    for row in (
        ["Notes"],
        ["photo", "age", "gender", "subject"],
        [NAMES[0], 23.5, "female", 7],
        ["b", 61, None, "x"],
    ):
        book.active.append(row)
    book.save(photos / "t.xlsx")
    assert labels(read_source(photos / "t.xlsx")) == EXPECTED
    (photos / "list.txt").write_bytes(f"{NAMES[0]} 24 1\r\n\r\nb.jpg\t61 \r\n".encode())
    assert [row[:2] for row in labels(read_source(photos / "list.txt"))] == [row[:2] for row in EXPECTED]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,age\nb.jpg,old", "row 2: age 'old'"),
        ("path,age\nb.jpg,1984", "row 2: age 1984 is outside"),
        ("path,age\n\nb.jpg,23,5", "row 3: it has more cells"),
        ("path,age,gender\nb.jpg,3,1", "--male"),
        ("path,age,split\nb.jpg,3,later", "split 'later'"),
        ("path,age\nb.jpg,3\nb.jpg,4", "b.jpg twice"),
        ("path,age,Age\nb.jpg,3,4", "two columns"),
        ("who,when\nb.jpg,3", "--age-column"),
    ],
)
def test_an_ambiguous_table_names_the_cause(photos, text, message):
    (photos / "bad.csv").write_text(text)
    with pytest.raises(UserError, match=message) as error:
        read_source(photos / "bad.csv")
    assert "bad.csv" in str(error.value)


def test_pasted_spaces_and_wide_digits_read_as_plain_ones(photos):
    row = f'"{NAMES[0]}",\uff12\uff14,F,Ann Lee'.replace(" ", "\xa0")
    (photos / "pasted.csv").write_text(f"path,age,gender,subject\n{row}", encoding="utf-8")
    assert labels(read_source(photos / "pasted.csv")) == [(NAMES[0], 24, "female", "ann lee")]


def test_curly_and_straight_apostrophes_name_one_subject(photos):
    rows = f'path,age,subject\nb.jpg,30,O\u2019Neil\n"{NAMES[0]}",30,o\'neil\u200b'
    (photos / "curly.csv").write_text(rows, encoding="utf-8")
    assert {record.subject for record in read_source(photos / "curly.csv").records} == {"o'neil"}


def test_gender_codes_need_their_meaning(photos):
    (photos / "codes.csv").write_text(f'path,age,sex\nb.jpg,3,1.0\n"{NAMES[0]}",3,0')
    source = read_source(photos / "codes.csv", options=TableOptions(male="1"))
    assert [record.gender for record in source.records] == ["male", "female"]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_text_that_we_write_to_csv_is_no_formula_and_reads_back(photos, text):
    write_csv(photos / "out.tmp", ["a", "b"], [[text, -1]])
    with open(photos / "out.tmp", newline="", encoding="utf-8") as file:
        assert not list(csv.reader(file))[1][0].startswith(("=", "+", "-", "@"))
    assert list(read_csv(photos / "out.tmp")) == [{"a": text, "b": "-1"}]
