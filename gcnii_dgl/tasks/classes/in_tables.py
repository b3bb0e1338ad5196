"""Labels from a node table's column: one class for each node, or several."""

import re

import numpy as np

from gcnii_dgl.data.columns.splits import TRUTH
from gcnii_dgl.data.columns.vectors import is_list
from gcnii_dgl.data.formats.found import Request
from gcnii_dgl.data.formats.table import Table, distinct, is_number
from gcnii_dgl.errors import InputError
from gcnii_dgl.tasks.classes import checks
from gcnii_dgl.tasks.classes.numbering import class_key, is_one_hot, single_labels

Cell = tuple[str, ...]  # The labels in one cell.
_SEPARATORS = re.compile(r"\s*[;|,]\s*")
_MAX_LABEL_CELLS = 1 << 30


def read_labels(
    table: Table, position: int, node_of_row: np.ndarray, is_test: np.ndarray, request: Request
) -> tuple[np.ndarray, list[str]]:
    """A class number for each node, or a row of 0 and 1, and the classes' names."""
    options, count = request.options, node_of_row.max(initial=-1) + 1
    is_open = not request.schema.is_trained and options.task is None
    if is_list(table.columns[position].type):
        lists = [tuple(map(str, cell or ())) for cell in table.columns[position].to_pylist()]
        number_of = {cell: number for number, cell in enumerate(dict.fromkeys(lists))}
        codes, cells, multilabel = np.array([number_of[c] for c in lists]), list(number_of), True
        texts: list[str] = []
    else:
        codes, texts = _texts(table, position, request)
        cells = list(map(_parts_of, texts))
        multilabel = bool(options.multilabel)
    marks = _indicator_rows(cells)
    if marks is not None and set(texts).isdisjoint(request.schema.classes or ()):
        label = np.full((count, marks.shape[1]), -1, np.int8)
        np.maximum.at(label, node_of_row, marks[codes])
        names = [str(index) for index in range(marks.shape[1])]
        if not options.multilabel and is_one_hot(label):
            return single_labels(label), names
        if multilabel or options.multilabel is None:
            return label, names
    if not multilabel and checks.are_numbers(texts):
        if is_open:
            checks.check_no_measurements(table, position, texts)
    elif not multilabel and options.multilabel is None:
        shown = np.unique(codes[~is_test])  # Test labels must not decide the kind of model.
        multilabel = _are_lists([texts[code] for code in shown], [cells[code] for code in shown])
    if not multilabel:
        cells = [(text,) if text else () for text in texts]

    spelling = {class_key(n): n for n in sorted({n for cell in cells for n in cell}, reverse=True)}
    keys = sorted(spelling, key=lambda key: (0, float(key), key) if is_number(key) else (1, 0, key))
    if is_open and texts and not options.multilabel:
        labelled = int(np.array(list(map(bool, cells)), bool)[codes].sum())
        checks.check_no_names(table, position, len(keys), labelled, bool(options.label))
    checks.check_spellings(table, keys)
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


def _texts(table: Table, position: int, request: Request) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the distinct labels, and those, with marks for none made empty."""
    codes, cells = distinct(table.text(position))
    named, classes = request.options.unlabelled, request.schema.classes
    gaps = {class_key(mark).casefold() for mark in named or ()}
    texts = ["" if class_key(text).casefold() in gaps else text for text in cells.to_pylist()]
    if classes is not None:  # The model settles whether NA is a class.
        known = {class_key(name).casefold() for name in classes}
        marks = checks.marks_among(list({*texts, *classes}))
        gaps = {mark for mark in marks if class_key(mark).casefold() not in known}
        return codes, ["" if text in gaps else text for text in texts]
    if named is None or (named and "" not in named):
        checks.check_no_marks(table, codes, texts, named or ())
    return codes, texts


def _parts_of(text: str) -> Cell:
    """The labels in a cell, if it is a list: a;b, or ['a', 'b'] as Python and JSON write one."""
    parts = _SEPARATORS.split(text.strip("[]"))
    return tuple(filter(None, (part.strip("'\"") for part in parts) if text[:1] == "[" else parts))


def _indicator_rows(cells: list[Cell]) -> np.ndarray | None:
    """For cells such as 1,0,1, which mark the classes rather than name them, those marks."""
    widths = {len(cell) for cell in cells if cell}
    if len(widths) != 1 or (width := widths.pop()) < 2:
        return None
    if not all(part.lower() in TRUTH for cell in cells for part in cell):
        return None
    rows = [[int(TRUTH[part.lower()]) for part in cell] or [-1] * width for cell in cells]
    return np.array(rows, np.int8)


def _are_lists(texts: list[str], cells: list[Cell]) -> bool:
    """True for cells like "a;b", where a and b are labels elsewhere."""
    alone = set(texts)
    several = [cell for cell in cells if len(cell) > 1]
    if any(text.startswith(("['", '["')) for text in texts):
        return True
    return any(alone.issuperset(cell) for cell in several) or (
        # Commas are common inside names. Semicolons and bars between shared parts are not.
        any(";" in text or "|" in text for text in texts)
        and len({part for cell in cells for part in cell}) < sum(map(len, cells))
    )
