"""CSV as people save it, read by DuckDB: any usual separator, a title above the header, blank rows."""

import tempfile
from collections.abc import Iterator
from functools import reduce
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs

from fraud_models.errors import InputError
from fraud_models.workdir.location import Location

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def read_delimited(file: Location, encoding: str, batch_rows: int) -> pa.RecordBatchReader:
    """Every column comes as text: what it means is decided once, for all formats, by the transform."""
    rows = _filled_rows(file, encoding, batch_rows)
    first = next(rows, None)
    if first is None:
        raise InputError(f"{file} is empty. It needs a header row and the data.")
    header = [(column[0].as_py() or "").strip() for column in first.columns]
    named = [i for i, name in enumerate(header) if name]  # not a saved index, nor a trailing separator
    names = [header[i] for i in named]
    body = (batch.select(named).rename_columns(names) for batch in chain([first.slice(1)], rows))
    return pa.RecordBatchReader.from_batches(pa.schema([(name, pa.string()) for name in names]), body)


def _filled_rows(file: Location, encoding: str, batch_rows: int) -> Iterator[pa.RecordBatch]:
    import duckdb

    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=dict(_OFFLINE)) as connection:
        # Under a name of our own, since DuckDB would take brackets or a star in the user's as a pattern.
        local = Path(folder) / ("table.csv.gz" if file.name.lower().endswith(".gz") else "table.csv")
        if file.is_local:
            local.symlink_to(file.path)
        else:
            pyarrow.fs.copy_files(file.path, str(local), source_filesystem=file.fs)
        query = "FROM read_csv(?, header=false, all_varchar=true, comment='', sample_size=-1, encoding=?)"
        try:
            for batch in connection.execute(query, [str(local), encoding]).to_arrow_reader(batch_rows):
                filled = batch.filter(reduce(pc.or_, [column.is_valid() for column in batch.columns]))
                if len(filled):
                    yield filled
        except (duckdb.Error, OSError) as error:
            reason = " ".join(str(error).replace(str(local), file.name).splitlines()[:3])
            raise InputError(
                f"Cannot read {file} as CSV. Every row needs as many fields as the header. If the text is not "
                f"{encoding}, set data.encoding; if it is a workbook, export it as CSV. The reader said: {reason}"
            ) from None
