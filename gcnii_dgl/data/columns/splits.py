"""A split from a node table's columns: named, as masks, or in time."""

import numpy as np

from gcnii_dgl.data.columns.dates import dates_in, holds_dates
from gcnii_dgl.data.columns.numbers import MISSING, numbers_in
from gcnii_dgl.data.formats.found import Request
from gcnii_dgl.data.formats.table import Table, distinct
from gcnii_dgl.data.meaning.splits import MASK_NAMES, SPLIT_WORDS, SPLITS, Masks
from gcnii_dgl.errors import InputError

_SPLIT_CELLS = SPLIT_WORDS | dict.fromkeys([*MISSING, "predict", "unlabelled", "unlabeled"], "")
TRUTH = dict.fromkeys(["true", "yes", "1", "1.0"], True)
TRUTH |= dict.fromkeys(["false", "no", "0", "0.0", ""], False)
# Where training and validation end, as shares of the labelled nodes and of the links.
_NODE_ENDS, LINK_ENDS = (0.6, 0.8), (0.7, 0.8)


def read_splits(table: Table, request: Request) -> tuple[Masks, list[int]]:
    """A mask over the rows for each split, and the columns that hold splits."""
    mask_columns = {
        split: table.find(None, [*names, f"is_{split}"]) for split, names in MASK_NAMES.items()
    }
    default = table.find(None, ["split"])
    named = table.find(request.name_in("split_column", table), ["split"])
    used = [each for each in (named, default, *mask_columns.values()) if each is not None]
    if named is not None:
        words = _translated(table, named, _SPLIT_CELLS, "train, val, test or nothing")
        return ({name: words == name for name in SPLITS} if (words != "").any() else {}), used
    present = {split: each for split, each in mask_columns.items() if each is not None}
    return {s: _translated(table, at, TRUTH, "true or false") for s, at in present.items()}, used


def _translated(table: Table, position: int, meanings: dict, expected: str) -> np.ndarray:
    codes, cells = distinct(table.text(position))
    texts = cells.to_pylist()
    for code, text in enumerate(texts):
        if text.lower() not in meanings:
            raise InputError(
                f"{table.place(int((codes == code).argmax()))}: {table.names[position]!r} is "
                f"{text!r}. Write {expected}."
            )
    return np.array([meanings[text.lower()] for text in texts])[codes]


def split_in_time(
    table: Table, rows: np.ndarray, is_labelled: np.ndarray, request: Request
) -> Masks:
    """About 60/20/20 of the labelled nodes, earliest first."""
    times = times_in(table, rows, is_labelled, request)
    part = parts_in_time(
        times, is_labelled, _NODE_ENDS, f"{table.where}: {request.options.split_by!r}"
    )
    return {split: is_labelled & (part == index) for index, split in enumerate(SPLITS)}


def times_in(table: Table, rows: np.ndarray, is_needed: np.ndarray, request: Request) -> np.ndarray:
    """These rows' values in the column of `--split-by`."""
    options = request.options
    if options.labels_per_class or request.given("split_column"):
        raise InputError("Give one of --split-by, --split-column and --labels-per-class.")
    position, name = table.position(options.split_by or ""), options.split_by
    if holds_dates(table, position):
        times = dates_in(table, position, options.day_first).values[rows]
    else:
        times = numbers_in(table, position, options.decimal).values[rows]
    if (lacking := is_needed & np.isnan(times)).any():
        raise InputError(
            f"{table.place(rows[lacking.argmax()])}: {name!r} is empty, so the row has no place in "
            f"time. Fill it in, or remove the {'edge' if request.is_for_links else 'label'}."
        )
    return np.asarray(times)


def parts_in_time(
    times: np.ndarray, is_counted: np.ndarray, ends: tuple[float, float], where: str
) -> np.ndarray:
    """Each time's position in `SPLITS`. Equal times stay together."""
    moments, counts = np.unique(times[is_counted], return_counts=True)
    if len(moments) < len(SPLITS):
        raise InputError(
            f"{where} has {len(moments)} values to split by, and a split in time needs three. "
            "Choose another column, or leave out --split-by."
        )
    shares = counts.cumsum() / counts.sum()
    last_train = int(np.abs(shares[:-2] - ends[0]).argmin())
    last_val = last_train + 1 + int(np.abs(shares[last_train + 1 : -1] - ends[1]).argmin())
    return np.asarray(moments[[last_train, last_val]].searchsorted(times))
