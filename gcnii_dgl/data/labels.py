"""Labels and splits from a node table's columns."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcnii_dgl.data.classes import class_key
from gcnii_dgl.data.numbers import MISSING
from gcnii_dgl.data.splits import MASK_NAMES, SPLITS, Masks
from gcnii_dgl.data.table import Table, is_number
from gcnii_dgl.errors import InputError

_SEPARATORS = re.compile(r"\s*[;|,]\s*")
_OFTEN_CLASSES = ("none", "-", ".")
_MAX_LABEL_CELLS = 1 << 30
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys([*MISSING, "predict", "unlabelled", "unlabeled"], ""),
}
_TRUTH = {"true": True, "yes": True, "1": True, "1.0": True}
_TRUTH |= dict.fromkeys(["false", "no", "0", "0.0", ""], False)


def _distinct(column: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    encoded = pc.dictionary_encode(column.combine_chunks())
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def read_labels(
    table: Table,
    position: int,
    node_of_row: np.ndarray,
    is_test: np.ndarray,
    multilabel: bool | None,
    model_classes: list[str] | None,
) -> tuple[np.ndarray, list[str]]:
    """A class number for each node, or a row of 0 and 1, and the classes' names."""
    column, count = table.columns[position], node_of_row.max(initial=-1) + 1
    if pa.types.is_nested(column.type):
        lists = [tuple(map(str, cell or ())) for cell in column.to_pylist()]
        number_of = {cell: number for number, cell in enumerate(dict.fromkeys(lists))}
        codes, cells, multilabel = np.array([number_of[c] for c in lists]), list(number_of), True
    else:
        codes, texts = _distinct(table.text(position))
        if model_classes is None:
            _check_missing_words(table, codes, texts)
        else:  # The model settles whether NA is a class.
            gaps = set(MISSING) - {*_OFTEN_CLASSES, *map(str.lower, model_classes)}
            texts = ["" if text.lower() in gaps else text for text in texts]
        cells = [tuple(filter(None, _SEPARATORS.split(text.strip("[]")))) for text in texts]
        if multilabel is None:  # Test labels must not decide what kind of model is trained.
            shown = np.unique(codes[~is_test])
            multilabel = _are_lists(
                [texts[code] for code in shown], [cells[code] for code in shown]
            )
        if not multilabel:
            cells = [(text,) if text else () for text in texts]
    if multilabel and (rows := _indicator_rows(cells)) is not None:
        label = np.full((count, rows.shape[1]), -1, np.int8)
        np.maximum.at(label, node_of_row, rows[codes])
        return label, [str(index) for index in range(rows.shape[1])]

    spelling = {
        class_key(name): name for name in sorted({n for c in cells for n in c}, reverse=True)
    }
    keys = sorted(spelling, key=lambda key: (0, float(key), key) if is_number(key) else (1, 0, key))
    _check_letter_case(table, keys)
    number = {key: index for index, key in enumerate(keys)}
    numbered = [[number[class_key(name)] for name in cell] for cell in cells]
    classes = [spelling[key] for key in keys]
    if not multilabel or not classes:
        label = np.full(count, -1)
        label[node_of_row] = np.array([cell[0] if cell else -1 for cell in numbered], int)[codes]
        return label, classes
    if max(count, len(cells)) * len(classes) > _MAX_LABEL_CELLS:
        raise InputError(f"{table.where} has {len(classes)} labels, too many for {count} nodes.")
    by_cell = np.zeros((len(cells), len(classes)), np.int8)
    for index, cell in enumerate(numbered):
        by_cell[index, cell] = 1
    label = np.zeros((count, len(classes)), np.int8)
    np.maximum.at(label, node_of_row, by_cell[codes])
    label[~label.any(1)] = -1
    return label, classes


def _check_letter_case(table: Table, names: list[str]) -> None:
    """Single letters may be classes in both cases. Longer names that differ so are likely slips."""
    first: dict[str, str] = {}
    for name in names:
        if len(name) > 1 and (other := first.setdefault(name.casefold(), name)) != name:
            raise InputError(
                f"{table.where}: the labels {other!r} and {name!r} differ only in letter case. "
                "Spell them alike, or give them different names."
            )


def _indicator_rows(cells: list[tuple[str, ...]]) -> np.ndarray | None:
    """For cells such as 1,0,1, which mark the classes rather than name them."""
    widths = {len(cell) for cell in cells if cell}
    if len(widths) != 1 or (width := widths.pop()) < 2:
        return None
    if not all(part.lower() in _TRUTH for cell in cells for part in cell):
        return None
    rows = [[int(_TRUTH[part.lower()]) for part in cell] or [-1] * width for cell in cells]
    return np.array(rows, np.int8)


def _are_lists(texts: list[str], cells: list[tuple[str, ...]]) -> bool:
    """As "a;b" is, where a and b are labels elsewhere."""
    if _indicator_rows(cells) is not None:
        return True
    alone = set(texts)
    several = [cell for cell in cells if len(cell) > 1]
    return any(alone.issuperset(cell) for cell in several) or (
        # Commas are common inside names. Semicolons and bars between shared parts are not.
        any(";" in text or "|" in text for text in texts)
        and len({part for cell in cells for part in cell}) < sum(map(len, cells))
    )


def _check_missing_words(table: Table, codes: np.ndarray, texts: list[str]) -> None:
    """NA could be a class or could mean no label."""
    words = [text for text in texts if text and text.lower() in MISSING]
    others = [text for text in texts if text and text not in words]
    if not all(is_number(text) or text.lower() in ("true", "false") for text in others):
        are_codes = all(len(text) == 2 and text.isupper() for text in others)  # NA beside EU.
        classes = (*_OFTEN_CLASSES, "na") if are_codes else _OFTEN_CLASSES
        words = [word for word in words if word.lower() not in classes]
    if words and others:
        row = int((codes == texts.index(words[0])).argmax())
        raise InputError(
            f"{table.place(row)}: the label {words[0]!r} could be a class or no label. Leave the "
            "cell empty for a node to predict, or give the class another name."
        )


def read_splits(table: Table, split_column: str | None) -> tuple[Masks, list[int]]:
    """A mask over the rows for each split, and the columns that hold splits."""
    mask_columns = {name: table.find(None, names) for name, names in MASK_NAMES.items()}
    default, named = table.find(None, ["split"]), table.find(split_column, ["split"])
    used = [
        position for position in (named, default, *mask_columns.values()) if position is not None
    ]
    if named is not None:
        words = _translate(table, named, _SPLIT_WORDS, "train, val, test or nothing")
        return ({name: words == name for name in SPLITS} if (words != "").any() else {}), used
    present = {name: position for name, position in mask_columns.items() if position is not None}
    return {
        name: _translate(table, p, _TRUTH, "true or false") for name, p in present.items()
    }, used


def _translate(table: Table, position: int, meanings: dict, expected: str) -> np.ndarray:
    codes, texts = _distinct(table.text(position))
    for code, text in enumerate(texts):
        if text.lower() not in meanings:
            raise InputError(
                f"{table.place(int((codes == code).argmax()))}: {table.names[position]!r} is "
                f"{text!r}. Write {expected}."
            )
    return np.array([meanings[text.lower()] for text in texts])[codes]
