"""What each of a model's features is called in the user's own data."""

from typing import Any

from gcnii_dgl.data.meaning.encoding_check import encoded_width
from gcnii_dgl.data.meaning.origin import Encoding


def feature_names(encoding: Encoding) -> list[str]:
    """A name for each feature. Those that only mean something together share one."""
    match encoding["kind"]:
        case "columns":
            return [name for rule in encoding["columns"] for name in _of_column(rule)]
        case "tokens":
            return [f"feature {token}" for token in encoding["vocabulary"]]
        case "embedding":
            return ["(learned embedding)"] * len(encoding["ids"])
        case "joined":
            return [name for part in encoding["parts"] for name in feature_names(part)]
        case "typed":
            pairs = zip(encoding["types"], encoding["parts"], strict=True)
            own = [
                f"{kind}: {name}" for kind, part in pairs if part for name in feature_names(part)
            ]
            return own + ["(node type)"] * len(encoding["types"])
    return [f"feature {number}" for number in range(encoded_width(encoding))]


def _of_column(rule: dict[str, Any]) -> list[str]:
    if rule["type"] == "words":
        return [f"{rule['name']}: {word}" for word in rule["vocabulary"]]
    return [rule["name"]] * encoded_width({"kind": "columns", "columns": [rule]})


def count_words(encoding: Encoding | None) -> int:
    """How many of the features are the words of a table's text."""
    rules, parts = ((encoding or {}).get(key, ()) for key in ("columns", "parts"))
    return sum(len(rule.get("vocabulary", ())) for rule in rules) + sum(map(count_words, parts))
