import gzip
import json
import os
import shutil
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from fraud_models.data.sources.output import write_table
from fraud_models.data.sources.source import Source
from fraud_models.errors import InputError
from fraud_models.storage.location import Location
from tests.support import compact

CLEAN = "id,amount,note\n007,1.5,a\n#8,,b\n9,3,c\n"
EXPECTED = {"id": ["007", "#8", "9"], "amount": ["1.5", None, "3"], "note": ["a", "b", "c"]}


def read(path, **options):
    return pa.Table.from_batches(Source.open(str(path), **options).batches()).to_pydict()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in ";\t|"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n9", "\n\n,,\n9") + "\n\n",
        CLEAN.replace("\n9", "\n , ,\t\n9"),
        CLEAN.replace("note\n", "note" + "\n" * 300),
        "Export of May\n" + CLEAN,
        "Payments, May 2024\n" + CLEAN,
        "Exported:,2024-05-01,\nBy:,finance,\n\n" + CLEAN,
        "Payments,May 2024,\n" + CLEAN,
        "Export of May,,\n,,\n" + CLEAN,
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("amount", '" amount "'),
    ],
)
def test_csv_as_people_save_it_equals_the_clean_file(tmp_path, text):
    (tmp_path / "t [1].csv").write_bytes(text.encode())
    assert read(tmp_path / "t [1].csv") == EXPECTED


def test_gzip_parquet_and_delta_hold_the_same_rows(tmp_path):
    (tmp_path / "t.CSV.GZ").write_bytes(gzip.compress(CLEAN.encode()))
    pq.write_table(pa.table(EXPECTED), tmp_path / "t.parquet")
    write_deltalake(tmp_path / "delta", pa.table(EXPECTED))
    assert [read(tmp_path / name) for name in ("t.CSV.GZ", "t.parquet", "delta")] == [EXPECTED] * 3
    assert Source.open(str(tmp_path / "delta")).schema.types == [pa.string()] * 3


@pytest.mark.parametrize("note", ["called, no answer\nleft a message", "Flat 2, 5 High St,\nLondon, UK"])
def test_a_note_may_span_lines(tmp_path, note):
    (tmp_path / "t.csv").write_text(f'a,b,c,note\n1,2,3,"{note}"\n3,4,5,x\n')
    assert read(tmp_path / "t.csv")["note"] == [note, "x"]


@pytest.mark.parametrize("text", [",a,b\nfirst,x,y\nsecond,z,w\n", "a,b,\nx,y,\nz,w,urgent\n"])
def test_a_header_with_an_unnamed_column_is_no_title(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert read(tmp_path / "t.csv") == {"a": ["x", "z"], "b": ["y", "w"]}


@pytest.mark.parametrize("name", ["30d_count", "NAT"])
def test_a_name_under_a_title_may_look_like_a_value(tmp_path, name):
    (tmp_path / "t.csv").write_text(f"Payments, EU, May 2024\nid,amount,{name},y,z\n" + "1,2,3,4,5\n" * 9)
    assert list(read(tmp_path / "t.csv")) == ["id", "amount", name, "y", "z"]


@pytest.mark.parametrize("first", ["NA", "-", "7", "1e-05", "inf", "SW1A 1AA"])
def test_a_first_row_that_is_fuller_than_the_header_is_no_header(tmp_path, first):
    (tmp_path / "t.csv").write_text(f",a,b\nfirst,{first},y\nsecond,1,w\nthird,2,w\n")
    assert read(tmp_path / "t.csv")["a"] == [first, "1", "2"]


def test_a_remark_in_an_unnamed_column_makes_its_row_no_header(tmp_path):
    (tmp_path / "t.csv").write_text(
        "id,zip,\n" + "a,10115,\n" * 20 + "b,SW1A 1AA,checked\n" + "c,10115,\n" * 3
    )
    assert len(read(tmp_path / "t.csv")["zip"]) == 24


def test_a_row_of_missing_values_can_be_kept(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n,\n\n3,4\n")
    source = replace(Source.open(str(tmp_path / "t.csv")), keep_empty_rows=True)
    assert pa.Table.from_batches(source.batches())["a"].to_pylist() == ["1", None, "3"]


def test_another_encoding_needs_its_setting(tmp_path):
    (tmp_path / "t.csv").write_bytes("a,b\nZürich,1\n".encode("latin-1"))
    with pytest.raises(InputError, match=r"data\.encoding"):
        read(tmp_path / "t.csv")
    assert read(tmp_path / "t.csv", encoding="latin-1")["a"] == ["Zürich"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "empty"),
        ("t.csv", b"a,b,a\n1,2,3\n", "two columns named 'a'"),
        ("t.csv", b"a,b,c\n1,2,3\n4,5\n6,7,8\n", "as many fields"),
        ("t.csv", b"a,b,c\n1,2,3\n4,5,6,7\n6,7,8\n", "as many fields"),
        ("t.tsv", b'a\tb\n1\t"Joe\n2\tx\n3\ty\n', "quote before 'Joe'"),
        ("t.csv", b'a,b,c\n1,"Joe,x\n2,y,x\n3,5",x\n4,z,x\n', "takes in the next 2"),
        ("t.csv", b'a, b, c\n"Joe, 1, x\nAl, 2, x\nBo", 3, x\n', "takes in the next 2"),
        ("t.csv", b'id,amount,note\n1,12.50,"Joe\n2, 3.00,x\n', "takes in the next 1"),
        ("t.csv", b'a,b\r1,"Joe\r2,x\r3,y\r', "takes in the next 2"),
        ("t.csv", b"PK\x03\x04\x14\x00\xff\xfe\x08", "workbook"),
        ("t.parquet", b"not parquet", "Cannot read"),
        ("t.xlsx", b"", "extension"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_the_version_follows_the_content(tmp_path):
    versions = set()
    for _ in range(2):
        write_deltalake(tmp_path / "delta", pa.table(EXPECTED), mode="append")
        versions |= {Source.open(str(tmp_path / "delta")).version for _ in range(2)}
    assert len(versions) == 2


def test_csv_output_holds_no_formula(tmp_path):
    batch = pa.record_batch({"=id": ["=1+1", "@x", "-5", "plain"]})
    write_table(Location(tmp_path / "o.csv"), batch.schema, [batch])
    assert (tmp_path / "o.csv").read_text().split() == ['"\'=id"', '"\'=1+1"', '"\'@x"', '"-5"', '"plain"']


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def batches():
        yield pa.record_batch({"a": [1]})
        raise InputError("bad row")

    (tmp_path / "o.csv").write_text("old")
    with pytest.raises(InputError):
        write_table(Location(tmp_path / "o.csv"), pa.schema({"a": pa.int64()}), batches())
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("o.csv", "old")]


def test_the_version_changes_even_if_the_size_and_the_modification_time_do_not(tmp_path):
    file, versions = tmp_path / "t.csv", set()
    for label in "01":
        time.sleep(0.02)  # the file system's clock is coarse
        file.write_text(f"y,x\n{label},5\n")
        os.utime(file, (0, 0))
        versions.add(Source.open(str(file)).version)
    assert len(versions) == 2


@pytest.mark.parametrize("n_before", [0, 50_000])
def test_a_byte_of_another_encoding_is_named_with_its_column(tmp_path, n_before):
    (tmp_path / "t.csv").write_bytes(("n;city\n" + "1;Bern\n" * n_before + "2;Zürich\n").encode("cp1252"))
    with pytest.raises(InputError, match=r"column 'city' holds 'Z.rich'.*data\.encoding"):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_unicode_text_from_a_spreadsheet_needs_its_setting(tmp_path, encoding):
    (tmp_path / "t.txt").write_bytes(CLEAN.replace(",", "\t").encode(encoding))
    with pytest.raises(InputError, match=r"data\.encoding: utf-16"):
        read(tmp_path / "t.txt")
    assert read(tmp_path / "t.txt", encoding=encoding) == EXPECTED


@pytest.mark.parametrize("n_before", [0, 300])
def test_too_long_a_row_is_refused_with_the_limit(tmp_path, n_before):
    (tmp_path / "t.csv").write_text("a,b\n" + "1,2\n" * n_before + f"3,{'x' * 2**25}\n")
    with pytest.raises(InputError, match="limit of 16 MB"):
        read(tmp_path / "t.csv")


def test_a_partitioned_parquet_folder_is_read_in_order_with_its_partitions(tmp_path):
    rows = pa.table({"n": range(100), "country": ["de"] * 50 + ["fr"] * 50})
    pq.write_to_dataset(rows, tmp_path / "t", ["country"], row_group_size=7, use_threads=False)
    assert read(tmp_path / "t") == rows.to_pydict()


@pytest.mark.parametrize(
    ("file", "columns", "message"),
    [
        ("2.parquet", {"a": [1]}, "2.parquet lacks the column 'b'"),
        ("2.parquet", {"a": [1], "b": [1], "c": [1]}, "2.parquet has the column 'c'"),
        ("2.parquet", {"a": [1], "b": ["1"]}, "'b' is int64 in .*1.parquet and string in .*2.parquet"),
        ("0.parquet", {"a": [1], "b": [True]}, "'b' is bool in .*0.parquet and int64 in .*1.parquet"),
        ("2.csv", {"a": [1]}, "both 2.csv and 1.parquet"),
        ("2.csv.bz2", {"a": [1]}, r"2.csv.bz2. Save the parts as"),
        ("day=2/2.parquet", {"a": [1], "b": [1]}, "1.parquet lacks the column 'day'"),
    ],
)
def test_a_folder_whose_files_differ_is_refused(tmp_path, file, columns, message):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"a": [1], "b": [1]}), tmp_path / "1.parquet")
    pq.write_table(pa.table(columns), tmp_path / file)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_row_numbers_empty_columns_and_empty_files_make_no_difference_in_a_folder(tmp_path):
    for n, columns in enumerate([{"a": ["x"], "__index_level_0__": [7]}, {"a": [None]}, {"other": []}]):
        pq.write_table(pa.table(columns), tmp_path / f"{n}.parquet")
    assert read(tmp_path) == {"a": ["x", None]}


def test_parquet_is_held_a_row_group_at_a_time(tmp_path):
    pq.write_table(pa.table({"n": range(2_000_000)}), tmp_path / "t.parquet", row_group_size=20_000)
    before, batches = pa.total_allocated_bytes(), Source.open(str(tmp_path / "t.parquet")).batches()
    next(batches)
    time.sleep(0.3)  # in which a reader could run ahead
    assert pa.total_allocated_bytes() - before < 2_000_000


def test_a_zero_byte_in_a_cell_does_not_make_a_file_a_workbook(tmp_path):
    (tmp_path / "t.csv").write_text("id,note\n1,a\x00b\n")
    assert read(tmp_path / "t.csv")["note"] == ["a\x00b"]


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), folder / name)
        else:
            (folder / name).write_bytes(content)


def test_a_column_is_read_in_a_type_that_holds_every_files_values(tmp_path):
    half = np.array([0.5], np.float16)
    write_files(
        tmp_path, {"1.pq": {"a": [1], "b": [None], "c": half}, "2.pq": {"a": [1.5], "b": ["x"], "c": half}}
    )
    assert read(tmp_path) == {"a": [1, 1.5], "b": [None, "x"], "c": [0.5, 0.5]}
    assert Source.open(str(tmp_path)).schema.types == [pa.float64(), pa.string(), pa.float32()]


def test_a_folder_of_csv_parts_equals_the_one_file(tmp_path):
    parts = {
        "part-0.csv": b"",
        "part-1.csv": b"id,amount,note\n007,1.5,a\n",
        "part-2.csv.gz": gzip.compress(b""),
        "part-3.csv.gz": gzip.compress(b"note,id,amount\nb,#8,\nc,9,3\n"),
        "part-4.csv": b"id,amount,note\n",
        "part-5.csv.gz": b"",
    }
    write_files(tmp_path, parts | {"_SUCCESS": b"", ".part-1.csv.crc": b"crc\0", "_temporary/0/a.csv": b"x"})
    assert read(tmp_path) == EXPECTED


def test_csv_parts_without_a_header_are_refused(tmp_path):
    write_files(tmp_path, {"part-0.csv": b"1,a\n2,b\n", "part-1.csv": b"3,c\n"})
    with pytest.raises(InputError, match=r"part-1\.csv lacks.*header"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("log", "given", "message"),
    [
        (".hoodie/hoodie.properties", "", "Hudi"),
        ("data/day=1/.hoodie_partition_metadata", "data/day=1", "Hudi"),
        ("metadata/v1.metadata.json", "", "Iceberg"),
        ("metadata/v1.metadata.json", "data/day=1", "Iceberg"),
        ("data/_delta_log/0.json", "", "the Delta table .*data"),
        ("data/_delta_log/0.json", "data/day=1", "the Delta table .*data"),
    ],
)
def test_files_that_only_a_log_can_sort_out_are_refused_by_name(tmp_path, log, given, message):
    write_files(tmp_path, {"data/day=1/old.parquet": {"a": [1]}, log: b"{}"})
    with pytest.raises(InputError, match=message):
        read(tmp_path / given)


@pytest.mark.parametrize("feature", ["typeWidening", "variantShredding", "catalogManaged", "notYetInvented"])
def test_a_delta_feature_that_cannot_be_read_is_named(tmp_path, feature):
    write_deltalake(tmp_path, pa.table(EXPECTED))
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": [feature]}
    protocol["writerFeatures"] = [feature, "inCommitTimestamp"]
    (tmp_path / f"_delta_log/{1:020}.json").write_text(json.dumps({"protocol": protocol}))
    with pytest.raises(InputError, match=f"table feature {feature}, which.*Copy its rows"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t/1.parquet"])
@pytest.mark.parametrize("content", [{"a": ["x", "y"]}, b"a\nx\ny\n", None])
def test_a_source_that_is_replaced_or_removed_after_its_first_read_is_refused(tmp_path, name, content):
    write_files(tmp_path, {name: b"a\nx\n" if name.endswith("csv") else {"a": ["x"]}})
    source = Source.open(str(tmp_path / name.split("/")[0]))
    assert source.names == ["a"]
    (tmp_path / name).unlink()
    write_files(tmp_path, {name: content} if content else {})
    with pytest.raises(InputError, match="changed while it was being read"):
        list(source.batches())


@pytest.mark.parametrize("vacuumed", [False, True])
def test_a_delta_source_may_get_new_versions_while_it_keeps_the_one_being_read(tmp_path, vacuumed):
    write_deltalake(table := tmp_path / "my table", pa.table({"day": ["a b%"], "n": [1]}), partition_by="day")
    source = Source.open(str(table))
    assert source.names == ["day", "n"]
    write_deltalake(table, pa.table({"day": ["c"], "n": [2]}), mode="overwrite")
    source.require_unchanged()
    if vacuumed:
        compact(table)
    else:
        shutil.rmtree(table)
        write_deltalake(table, pa.table(EXPECTED))
    with pytest.raises(InputError, match="changed while it was being read"):
        source.require_unchanged()
