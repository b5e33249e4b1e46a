from pyspark.sql import functions as F

from spark_jobs.roles import trimmed


def test_padding_is_what_python_strips(spark):
    marks = [chr(code) for code in (*range(0x3100), 0xFEFF, 0x1F600)]
    texts = [f"{mark}{mark}a{mark}é{mark}" for mark in marks] + marks + ["", " \t\u3000a b\xa0\n"]
    found = spark.createDataFrame([(texts,)], "texts array<string>").select(F.transform("texts", trimmed))
    assert found.head()[0] == [text.strip() for text in texts]


def test_bytes_that_are_no_text_are_replaced(spark):
    cell = b" a\xff\xe2\x80 "
    assert spark.range(1).select(trimmed(F.lit(cell))).head()[0] == cell.decode(errors="replace").strip()
