"""Write a table of predictions."""

from pathlib import Path

import pandas as pd

from gcnii_dgl.data.files import replacing
from gcnii_dgl.data.formats.table import NUMBER
from gcnii_dgl.errors import InputError

# What a spreadsheet would run, unless it is a plain number.
_FORMULA = r"\s*[=+\-@]|[\t\r]"


def write_table(table: pd.DataFrame, path: Path) -> int:
    """Write Parquet, TSV or CSV by the file's name, and count the cells that had to be guarded.

    In text, a cell that a spreadsheet would run as a formula gets a ' in front.
    """
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".zst"):
        raise InputError(f"Cannot write {path}. End its name in .csv, .tsv, .csv.gz or .parquet.")
    suffixes = [suffix.lower() for suffix in path.suffixes]
    with replacing(path, named_by_user=True) as partial:
        if path.suffix.lower() in (".parquet", ".pq"):
            table.to_parquet(partial, index=False)
            return 0
        worded = [
            name for name in ("id", "label") if name in table and table[name].dtype.kind != "f"
        ]
        text = {name: _harmless(table[name].astype(str)) for name in worded}
        separator = "\t" if ".tsv" in suffixes else ","
        # Python's writer quotes a carriage return only if it ends lines.
        ending = "\r\n" if any(v.str.contains("\r").any() for v in text.values()) else "\n"
        table.assign(**text).to_csv(partial, sep=separator, index=False, lineterminator=ending)
    return sum(int((cells != table[name].astype(str)).sum()) for name, cells in text.items())


def _harmless(text: pd.Series) -> pd.Series:
    is_formula = text.str.match(f"(?:{_FORMULA})") & ~text.str.fullmatch(NUMBER)
    return text.mask(is_formula, "'" + text)
