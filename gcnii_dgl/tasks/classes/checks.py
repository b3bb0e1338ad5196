"""Labels that may not be classes: marks for no label, measurements, names and misspellings."""

import re
from collections.abc import Sequence
from unicodedata import category, normalize

import numpy as np

from gcnii_dgl.data.columns.numbers import MISSING
from gcnii_dgl.data.formats.table import NUMBER, Table, is_number
from gcnii_dgl.errors import InputError
from gcnii_dgl.tasks.classes.numbering import are_measurements, measurements_refused

_MARKS = {
    *MISSING,
    *("unknown", "unk", "unlabelled", "unlabeled", "missing", "undefined", "unspecified", "nil"),
    *("unclassified", "unassigned", "tbd", "n.a.", "not available", "no label", "--", "??", "???"),
    *("\\n", "blank", "not known", "#value!", "#ref!"),
}
_LEAST_NAMES = 20


def marks_among(texts: Sequence[str]) -> list[str]:
    """The distinct labels that look like a mark for no label, such as NA, unknown or -1."""
    filled = [text for text in texts if text not in ("", "[]")]
    marks = [text for text in filled if text.lower().replace("_", " ").strip("<>()[] ") in _MARKS]
    others = [text for text in filled if text not in marks]
    if all(len(text) == 2 and text.isupper() for text in others):  # NA beside EU.
        marks = [text for text in marks if text != "NA"]
    if "+" in others:
        marks = [text for text in marks if text != "-"]
    numbers = {text: float(text) for text in others if is_number(text)}
    values = sorted(set(numbers.values()))
    if values == [-1, 1] and len(numbers) == len(others):
        return marks
    if values and values[0] < 0 <= min(values[1:], default=0) and values[0] % 1 == 0:
        marks += [text for text, value in numbers.items() if value == values[0]]
    is_far = len(values) > 2 and values[-1] > 5 * values[-2] > 0
    return marks + [text for text in numbers if is_far and re.fullmatch(r"99+(\.0)?", text)]


def check_no_marks(table: Table, codes: np.ndarray, texts: list[str], known: Sequence[str]) -> None:
    """Refuse labels that look like marks for no label, beyond the `known` ones."""
    if (marks := marks_among(texts)) and len(marks) < len(list(filter(None, texts))):
        row = int((codes == texts.index(marks[0])).argmax())
        as_marks, as_classes = ",".join([*known, *marks]), ",".join([*known, ""])
        raise InputError(
            f"{table.place(row)}: the label {marks[0]!r} could be a class or no label. Use "
            f"--unlabelled {as_marks!r} for nodes to predict, or --unlabelled {as_classes!r} if it "
            "is a class."
        )


def are_numbers(texts: Sequence[str]) -> bool:
    """True if every label is one number, also with a decimal comma."""
    return all(re.fullmatch(NUMBER, text.replace(",", ".")) for text in texts if text)


def check_no_measurements(table: Table, position: int, texts: list[str]) -> None:
    values = np.array([float(text.replace(",", ".")) for text in texts if text])
    if are_measurements(values):
        lists = " If they are lists of labels, use --multilabel." * any("," in t for t in texts)
        where = f"{table.where}: the labels in {table.names[position]!r}"
        raise InputError(f"{measurements_refused(where, values)}{lists}")


def check_no_names(
    table: Table, position: int, classes: int, labelled: int, is_named: bool
) -> None:
    """Refuse labels that seldom repeat. A few are refused only where no one chose their column."""
    if 2 * classes <= labelled:
        return
    others = [
        name
        for other, name in enumerate(table.names[:100])
        if other != position and name and _could_be_labels(table, other)
    ]
    is_clear = 2 < classes == len(table) and others and not is_named
    if labelled >= _LEAST_NAMES or is_clear:
        name = table.names[position]
        example = f", such as --label {others[0]!r}" if others else " with --label"
        raise InputError(
            f"{table.where}: {name!r} has {classes:,} values for {labelled:,} nodes, so it holds "
            f"names and not classes. Choose another column{example}"
            f"{f' (or {chr(44).join(others[1:10])})' * (len(others) > 1)}. If they are classes, "
            "use --task classification."
        )


def _could_be_labels(table: Table, position: int) -> bool:
    try:
        return 1 < len(table.text(position).unique()) <= max(2, len(table) // 5)
    except InputError:
        return False


def check_spellings(table: Table, names: list[str]) -> None:
    """Refuse names that differ only as slips do. Single letters may be classes in both cases."""
    first: dict[str, str] = {}
    for name in names:
        visible = "".join(each for each in normalize("NFKC", name) if category(each) != "Cf")
        bare = re.sub(r"[\s_]+", " ", visible).rstrip(" .,;:!'\"").lstrip(" '\"") or name
        other = first.setdefault(bare.casefold() if len(bare) > 1 else bare, name)
        if other != name:
            how = "letter case" if other.casefold() == name.casefold() else "punctuation or form"
            raise InputError(
                f"{table.where}: the labels {other!r} and {name!r} differ only in {how}. Spell "
                "them alike, or give them different names."
            )
