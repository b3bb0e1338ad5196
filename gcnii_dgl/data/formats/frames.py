"""Tables that have typed columns: DataFrames, Parquet files and workbooks."""

import uuid
from pathlib import Path
from typing import Any

import pyarrow as pa

from gcnii_dgl.data.files import check_archive_fits
from gcnii_dgl.data.formats.delimited import read_delimited
from gcnii_dgl.data.formats.streams import File, named_for, owned
from gcnii_dgl.data.formats.table import Table
from gcnii_dgl.errors import InputError
from gcnii_dgl.memory import check_fits

_UNNAMED_INDEX = "__index_level_0__"  # As pandas writes it to Parquet.


def from_frame(frame: Any, where: str, roles: dict[str, int] | None = None) -> Table:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{where} must be a path or a DataFrame, not {type(frame).__name__}.")
    index = None
    if any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    elif frame.index.names == [None]:
        index = _column(frame.index.to_series())
    if not frame.shape[1]:
        raise InputError(f"{where} has no columns.")
    columns = [_column(values) for _, values in frame.items()]
    return Table(where, list(map(str, frame.columns)), columns, roles=roles or {}, index=index)


def _column(values: Any) -> pa.ChunkedArray:
    if hasattr(values, "sparse"):
        values = values.sparse.to_dense()
    if hasattr(values, "cat") and values.cat.categories.inferred_type == "interval":
        values = values.cat.rename_categories(str)
    try:
        column = pa.array(values.copy(), from_pandas=True)  # Arrow would share its memory.
    except (pa.ArrowException, OverflowError):  # Mixed types, or integers past 64 bits.
        column = pa.array(values.map(str, na_action="ignore"), pa.string(), from_pandas=True)
    return _plain(pa.chunked_array([column]) if isinstance(column, pa.Array) else column)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in Arrow's basic types: a tensor as a list, a UUID as text, a time as a number."""
    if isinstance(column.type, pa.BaseExtensionType):
        storage = [chunk.storage for chunk in column.chunks]
        column = pa.chunked_array(storage, column.type.storage_type)
    if column.type == pa.binary(16):
        texts = [cell and str(uuid.UUID(bytes=cell)) for cell in column.to_pylist()]
        return pa.chunked_array([texts], pa.string())
    if pa.types.is_time(column.type):
        return column.cast(pa.time64("ns")).cast(pa.int64())
    if pa.types.is_duration(column.type):
        return column.cast(pa.duration("us"), safe=False).cast(pa.int64())
    return column


def read_parquet(source: File | Path) -> Table:
    """A Parquet file, or a folder of them."""
    from pyarrow import parquet

    if isinstance(source, Path):
        where, table = str(source), parquet.read_table(source)
    else:
        with source.open() as stream:
            where, file = source.where, parquet.ParquetFile(stream)
            check_fits(4 * file.metadata.num_rows * file.metadata.num_columns, where)
            table = file.read()
    names, columns = table.column_names, list(map(_plain, table.columns))
    index = None
    if _UNNAMED_INDEX in names[1:]:
        index = columns.pop(names.index(_UNNAMED_INDEX))
        names.remove(_UNNAMED_INDEX)
    return Table(where, names, columns, index=index)


def read_workbook(file: File, role: str) -> Table:
    """The one sheet that has cells, or the one that is named for the `role`, read as text is."""
    import pandas as pd

    with file.open() as stream:
        if file.suffix != ".xls":
            check_archive_fits(stream, file.where)
        try:
            engine = "openpyxl" if file.suffix == ".xlsx" else None
            sheets = pd.read_excel(
                stream, None, header=None, dtype=object, na_filter=False, engine=engine
            )
        except ImportError as error:
            raise InputError(f"To read {file.where}: {error} Or save the sheet as CSV.") from None
    filled = [str(name) for name, sheet in sheets.items() if sheet.size]
    sheet = sheets[named_for(role, filled, file.where, "sheets")]
    text = sheet.loc[:, (sheet != "").any().cummax()].to_csv(header=False, index=False)
    return read_delimited(File(file.where, ".csv", owned(text.encode())), ",")
