"""Check a feature encoding that was read from a file, before anything relies on its fields."""

import math
from typing import Any


def encoded_width(encoding: Any) -> int:
    """How many features it gives. Raises ValueError if it is not one that `load_graph` writes."""
    match encoding:
        case {"kind": "matrix", "width": int(width), "given": bool()}:
            if "base" in encoding:
                encoded_width(encoding["base"])
            if isinstance(encoding.get("made_from", 0), int):
                return width
        case {"kind": "tokens", "vocabulary": list(names)} | {
            "kind": "embedding",
            "ids": list(names),
        }:
            if are_texts(names):
                return len(names)
        case {"kind": "columns", "columns": list(columns)}:
            return sum(map(_column_width, columns))
        case {"kind": "joined", "parts": [first, second]}:
            return encoded_width(first) + encoded_width(second)
        case {"kind": "typed", "types": types, "parts": list(parts)} if are_texts(types):
            if len(types) == len(parts):
                return len(parts) + sum(encoded_width(part) for part in parts if part is not None)
        case {"kind": "nothing"}:
            return 1
    raise ValueError("its features are malformed. Copy it again.")


def are_texts(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _column_width(rule: Any) -> int:
    match rule:
        case {"name": str(), "type": "vector", "width": int(width)}:
            return width
        case {"name": str(), "type": "category", "categories": names} if are_texts(names):
            return len(names)
        case {"name": str(), "type": "words", "vocabulary": names} if are_texts(names):
            return len(set(names))
        case {"type": "date", "whole": bool(), "day_first": bool() | None}:
            return _column_width(rule | {"type": "number"})
        case {
            "name": str(),
            "type": "number",
            "shift": float(shift) | int(shift),
            "scale": float(scale) | int(scale),
            "flag_missing": bool(is_flagged),
        } if math.isfinite(shift) and 0 < scale < math.inf:
            return 1 + is_flagged
    raise ValueError("a column of its features is malformed. Copy it again.")
