"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from support import skewed_rows

from fairsure.common.errors import FairsureError
from fairsure.common.notes import Tags
from fairsure.data import group_sizes, splits
from fairsure.data.dataset import read_dataset
from fairsure.data.features import FeatureMatrix
from fairsure.data.labels import read_labels
from fairsure.data.sheet import Sheet
from fairsure.store.files import from_vectors
from fairsure.study.config.schema import DataConfig, column_settings

NAMES = ["NA", "None", "007", "7", "1", "nan", "=SUM(A1)x"]
TEXTS = [
    'say "hi", then;\tgo',
    "two\nlines",
    "😀 中文 العربية",
    "x" * 30_000,
    "NULL",
    "0.10",
    "a|b",
]
AWKWARD = pd.DataFrame({"text": TEXTS, "label": NAMES})


def xlsx(frame, path, **options):
    with pd.ExcelWriter(path) as writer:
        frame.to_excel(writer, index=False, **options)
        for row in writer.book.active.iter_rows():
            for cell in row:
                cell.data_type = "s" if cell.data_type == "f" else cell.data_type


def shards(frame, folder):
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    frame[:2].to_parquet(folder / "part-9.parquet")
    frame[2:].to_parquet(folder / "part-10.parquet")


WRITERS = {
    "plain.csv": lambda f, p: f.to_csv(p, index=False),
    "excel.csv": lambda f, p: f.to_csv(
        p, index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "index.CSV": lambda f, p: f.to_csv(p),
    "titled.csv": lambda f, p: p.write_text("Export of May\n\n" + f.to_csv(index=False) + ",\n\n"),
    "shouting.csv": lambda f, p: f.rename(columns=lambda c: f" {c.upper()} ").to_csv(
        p, index=False
    ),
    "a.tsv": lambda f, p: f.to_csv(p, index=False, sep="\t"),
    "a.csv.gz": lambda f, p: f.to_csv(p, index=False),
    "a.jsonl": lambda f, p: f.to_json(p, orient="records", lines=True, force_ascii=False),
    "a.jsonl.gz": lambda f, p: f.to_json(p, orient="records", lines=True),
    "array.json": lambda f, p: f.to_json(p, orient="records", indent=1),
    "lines.json": lambda f, p: f.to_json(p, orient="records", lines=True),
    "a.data": lambda f, p: f.to_csv(p, index=False),
    "twice.csv": lambda f, p: f[["label", "text", "label"]].to_csv(p, index=False),
    "shards": shards,
    "a.parquet": lambda f, p: f.astype({"label": "category"}).to_parquet(p),
    "a.parquet.gz": lambda f, p: p.write_bytes(gzip.compress(f.to_parquet())),
    "a.xlsx": xlsx,
    "lower.xlsx": lambda f, p: xlsx(f, p, startrow=2),
}


@pytest.mark.parametrize("name", WRITERS)
def test_names_and_texts_survive_as_typed(name, tmp_path):
    WRITERS[name](AWKWARD, tmp_path / name)
    sheet = Sheet.read(tmp_path / name, ["text", "label"])
    assert (sheet.texts("text").to_pylist(), list(sheet.names("label"))) == (TEXTS, NAMES)


def test_json_values_may_differ_in_type_and_a_text_may_be_huge(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        f'{{"label": 1}}\n{{"label": 1.50}}\n{json.dumps({"label": "x"})}\n'
    )
    assert list(Sheet.read(tmp_path / "a.jsonl", ["label"]).names("label")) == ["1", "1.5", "x"]
    (tmp_path / "a.csv").write_text("text\n" + "y" * 200_000)
    assert len(Sheet.read(tmp_path / "a.csv", ["text"]).texts("text")[0].as_py()) == 200_000


def test_text_that_looks_the_same_is_the_same(tmp_path):
    (tmp_path / "a.csv").write_text("name\nZoe\u0308\xa0B\nZo\u00eb B\n", encoding="utf-8")
    assert list(Sheet.read(tmp_path / "a.csv", ["name"]).names("name")) == ["Zo\u00eb B"] * 2


def test_an_unquoted_tsv_keeps_its_quotes(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tlabel\n"Hi" he said\ta\n5" nail\tb\n')
    assert Sheet.read(tmp_path / "a.tsv", ["text"]).texts("text").to_pylist() == [
        '"Hi" he said',
        '5" nail',
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"text,label\ncaf\xe9,a\n", "--encoding"),
        (b"text,label\na,b\nc,d,e\n", "row 3: 3 values"),
        (b"text,label\na,b\nc\n", "row 3: 1 values"),
        (b'text,label\n"open,b\nc,d\n', "row 2: a quote"),
        (b"text,label\n", "no rows"),
        (b"", "empty"),
        (b"text,label,label\na,b,c\n", "2 columns named"),
        (b"text,lable\na,b\n", "Did you mean 'lable'"),
        (b"text,label\na,b\ntext,label\n", "header again"),
        (b"text,label\na,#N/A\n", "error code"),
    ],
)
def test_a_broken_file_names_its_fault(content, message, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(FairsureError, match=message):
        Sheet.read(tmp_path / "a.csv", ["text", "label"]).names("label")


def read(folder, rows, calibration=0.0, **data):
    rows.to_csv(folder / "rows.csv", index=False)
    settings = DataConfig(file=folder / "rows.csv", **data)
    return read_dataset(settings.paths, column_settings(settings), 0, calibration)


def changed(column, rows, value):
    frame = skewed_rows().astype(object)
    frame.loc[rows, column] = value
    return frame


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (changed("label", slice(None), None), "'label': no row has a label"),
        (changed("group", slice(None), " "), "'group' is empty in all 900 rows"),
        (changed("text", [1], ""), "'text': no value in 1 row, row 3"),
        (changed("group", [5], "A"), "'group': a name that differs from 'a' only in case.* row 7"),
        (
            changed("label", [4, 9], "new"),
            "'label': a class with no training rows .'new'. in 2 rows, such as row 6",
        ),
        (changed("group", slice(None), "a"), "'group' has the one value 'a' in all 900 rows"),
        (changed("split", [2], "holdout"), "'split': an unknown split in 1 row, row 4"),
        (skewed_rows().assign(label=range(900)), "'label' has 900 different values.*Is it an id"),
        (skewed_rows().query("split != 'test'"), "no test rows"),
    ],
)
def test_bad_rows_are_refused_with_column_count_and_example(rows, message, tmp_path):
    with pytest.raises(FairsureError, match=message):
        read(tmp_path, rows)


def test_doubtful_rows_are_kept_and_reported(tmp_path):
    found = read(tmp_path, changed("group", [4], "c"))
    assert len(found.rows) == 900
    assert "'group': a group with no training rows (c) in 1 row, row 6" in found.notes[0]
    assert "'text': a training text repeated outside it" in found.notes[1]


def test_oversampled_rows_and_row_counters_are_reported(tmp_path):
    rows = pd.concat([skewed_rows(100)] * 8).drop(columns="split")
    found = read(tmp_path, rows, calibration=0.25, features=["x*"], unit="none")
    assert found.repeated_calibration_rows > 100 and "repeated outside it" in found.notes[0]
    rows = skewed_rows().assign(x_id=range(900), __index_level_0__=range(900)).drop(columns="text")
    found = read(tmp_path, rows, features=["*"])
    assert [c.name for c in found.input.features] == ["x0", "x1", "x2"]
    assert found.notes[0].startswith("Left out of the features: x_id.")


def test_a_split_column_counts_beside_a_test_file(tmp_path):
    rows = skewed_rows()
    data = DataConfig(files={"train": tmp_path / "a.csv", "test": tmp_path / "b.csv"})
    rows[rows.split == "test"].to_csv(tmp_path / "b.csv")
    rows[rows.split != "test"].to_csv(tmp_path / "a.csv")
    assert list(
        read_dataset(data.paths, column_settings(data), 0, 0).rows.split.value_counts()
    ) == [
        540,
        180,
        180,
    ]
    rows.to_csv(tmp_path / "a.csv")
    with pytest.raises(FairsureError, match="at odds with the train file in 180 rows"):
        read_dataset(data.paths, column_settings(data), 0, 0)


def test_two_stray_quotes_in_a_tsv_swallow_no_rows(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tlabel\n"open\ta\nplain\tb\nshut"\tc\n')
    assert list(Sheet.read(tmp_path / "a.tsv", ["text"]).names("label")) == ["a", "b", "c"]


def test_each_cell_is_split_70_15_15(tmp_path):
    rows = read(tmp_path, skewed_rows(4000).drop(columns="split")).rows
    shares = pd.crosstab([rows.label, rows.group], rows.split, normalize="index")
    np.testing.assert_allclose(
        shares[["train", "validation", "test"]], [[0.7, 0.15, 0.15]] * 4, atol=0.005
    )


def test_missing_splits_come_from_training_and_the_test_set_stays(tmp_path):
    given = skewed_rows().replace({"dev": "train"})
    rows = read(tmp_path, given, calibration=0.25).rows
    assert list(rows.split == "test") == list(given.split == "test")
    assert rows.split.value_counts()[["validation", "calibration"]].tolist() == pytest.approx(
        [108, 153], abs=1
    )


def test_balancing_uses_the_cells_that_exist(tmp_path):
    rows = read(
        tmp_path, changed("group", skewed_rows().query("label == 'yes'").index[:150], "c")
    ).rows
    rows = splits.with_eval_splits(rows, 0, 0)
    cells = group_sizes.count_cells(rows)
    natural, even = (
        cells.query(f"split == 'test' and eval_split == '{s}' and rows > 0")
        for s in splits.EVAL_SPLITS
    )
    assert list(even["rows"]) == list(natural.groupby("label")["rows"].transform("min"))
    warnings = " ".join(note.text for note in group_sizes.cell_warnings(cells, Tags()))
    assert all(
        part in warnings for part in ("No training rows for no / c", "handful", "under 100 rows")
    )


def test_files_per_split_are_checked_against_each_other(tmp_path):
    rows = skewed_rows().drop(columns="split")
    rows[:600].to_csv(tmp_path / "train.csv")
    rows[600:].to_parquet(tmp_path / "test.parquet")
    data = DataConfig(
        files={"train": tmp_path / "train.csv", "test": tmp_path / "test.parquet"},
        group=["group", "x2"],
    )
    found = read_dataset(data.paths, column_settings(data), 0, 0).rows
    assert (found.split == "test").sum() == 300 and "a × green" in set(found.group)
    rows[600:].replace({"red": "Red"}).to_parquet(tmp_path / "test.parquet")
    with pytest.raises(FairsureError, match="only in case"):
        read_dataset(data.paths, column_settings(data), 0, 0)


def features_of(dataset):
    return from_vectors(dataset.values["features"])


def test_scalers_and_categories_come_from_training_rows_alone(tmp_path):
    rows = changed("x0", [0], "?")
    rows.loc[4, ["x0", "x2"]] = 1e6, "blue"  # a test row
    found = read(tmp_path, rows, features=["x0", "x2"])
    dense = FeatureMatrix(features_of(found), found.input.levels).dense()
    train = dense[rows.split == "train"]
    assert dense.shape == (900, 4)  # the number, its gap, and two categories
    assert (train[1:, 0].mean(), train[1:, 0].std()) == pytest.approx((0, 1), abs=1e-5)
    assert dense[0, :2].tolist() == [0, 1] and dense[4, 2:].tolist() == [0, 0]
    assert "a category not seen in training in 1 row, row 6" in found.notes[1]


def test_ambiguous_numbers_are_not_guessed(tmp_path):
    rows = skewed_rows()
    commas = rows.assign(x0=rows.x0.astype(str).str.replace(".", ","))
    with pytest.raises(FairsureError, match="'x0': not a number.*--decimal"):
        read(tmp_path, commas, features=["x0"])
    np.testing.assert_array_equal(
        features_of(read(tmp_path, commas, features=["x0"], decimal=",")),
        features_of(read(tmp_path, rows, features=["x0"])),
    )


def test_feature_vectors_pass_through_unscaled(tmp_path):
    rows = skewed_rows()
    rows.assign(vector=list(rows[["x0", "x1"]].to_numpy())).to_parquet(tmp_path / "a.parquet")
    data = DataConfig(file=tmp_path / "a.parquet", features=["vector"])
    np.testing.assert_allclose(
        features_of(read_dataset(data.paths, column_settings(data), 0, 0)),
        rows[["x0", "x1"]],
        rtol=1e-6,
    )


def test_numbers_and_truths_have_one_name_and_codes_keep_theirs(tmp_path):
    (tmp_path / "a.csv").write_text("name\n1\n1.0\n01\n007\n7\nTrue\nTrue\ntrue\n")
    names = Sheet.read(tmp_path / "a.csv", ["name"]).names("name")
    assert list(names) == ["1", "1", "01", "007", "7", "True", "True", "True"]
    rows = skewed_rows().assign(flag=["true", "false"] * 450, size=[3, 4, 5] * 300)
    encoder = read(tmp_path, rows, features=["flag", "size"], categorical=["size"]).input
    found = encoder.read(Sheet.of(pd.DataFrame({"flag": [True], "size": ["3.0"]})))
    assert (found.table["features"].to_pylist(), found.notes) == ([[1, 0]], [])


def test_one_of_two_differing_columns_can_be_chosen(tmp_path):
    (tmp_path / "a.csv").write_text("age,age\n1,2\n")
    assert list(Sheet.read(tmp_path / "a.csv", ["age"]).names("age#2")) == ["2"]


def test_a_file_with_no_header_takes_its_names_from_an_option(tmp_path):
    rows, path = skewed_rows(), tmp_path / "rows.data"
    path.write_text(rows.to_csv(index=False, header=False).replace(",", ", "))
    data = DataConfig(file=path, features=["x*"])
    with pytest.raises(FairsureError, match="no header.*--columns"):
        read_dataset(data.paths, column_settings(data), 0, 0)
    data.columns = list(rows)
    found = read_dataset(data.paths, column_settings(data), 0, 0)
    np.testing.assert_array_equal(
        features_of(found), features_of(read(tmp_path, rows, features=["x*"]))
    )


def test_a_float32_label_at_the_cut_is_the_upper_class():
    sheet = Sheet.of(pd.DataFrame({"share": np.array([0.6, 0.7], np.float32)}))
    assert list(read_labels(sheet, "share", cut=0.7, are_classes=False)) == ["0", "1"]


def test_raters_shares_are_no_classes_until_they_are_cut(tmp_path):
    rows = skewed_rows().assign(label=np.resize([0, 0.1667, 0.3333, 0.5, 0.8333, 1, 0], 900))
    with pytest.raises(FairsureError, match="looks like a measurement.*--cut 0.5"):
        read(tmp_path, rows)
    assert list(read(tmp_path, rows, cut=0.5).rows.label[:7]) == list("0001110")


@pytest.mark.parametrize(
    ("value", "message"),
    [("40 years", "not a number"), ({"a": 1}, "no lists of numbers"), (b"\xff", "that is no text")],
)
def test_a_feature_that_is_no_number_or_category_is_named(tmp_path, value, message):
    skewed_rows().assign(odd=[value] * 900).drop(columns="text").to_parquet(tmp_path / "a.parquet")
    data = DataConfig(file=tmp_path / "a.parquet", features=["*"])
    with pytest.raises(FairsureError, match=f"'odd'.*{message}"):
        read_dataset(data.paths, column_settings(data), 0, 0)


def test_a_category_takes_one_value_a_row_however_many_it_has(tmp_path):
    rows = skewed_rows(6000).assign(zip=lambda f: "z" + (f.index % 499).astype(str))
    found = read(tmp_path, rows, features=["zip", "x0"])
    coded = FeatureMatrix(features_of(found), found.input.levels)
    assert features_of(found).shape == (6000, 2)
    np.testing.assert_array_equal(coded.dense()[:, :-1], pd.get_dummies(rows.zip))
    np.testing.assert_array_equal(coded.sparse().toarray(), coded.dense())
