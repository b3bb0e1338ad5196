"""Text in a table's column: categories, or words where it seldom repeats."""

from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from gcnii_dgl.data.columns.vectors import is_list
from gcnii_dgl.data.formats.table import Table, distinct

_MAX_WORDS = 20_000
# Saved runs hold words that were cut in this way. Chinese and Japanese go by single characters.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_MARKED = (
    "\u0300-\u036f\u0900-\u0963\u0980-\u0e7f"  # Scripts with vowel signs, which are no letters.
)
_WORD = rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_MARKED}]){{2,}}"


def texts_in(table: Table, position: int, keeps_stops: bool = False) -> tuple[np.ndarray, pa.Array]:
    """Each cell's position among the distinct texts, and those texts.

    Letter case, Unicode form and a trailing .0 make no difference. A list of texts is joined.
    """
    column = table.columns[position]
    is_joined = is_list(column.type)
    codes, names = distinct(
        pc.binary_join(column.cast(pa.list_(pa.string())), " ").fill_null("")
        if is_joined
        else table.text(position)
    )
    if not pc.all(pc.string_is_ascii(names), min_count=0).as_py():
        names = pa.array([normalize("NFKC", name) for name in names.to_pylist()])
    names = pc.replace_substring_regex(pc.utf8_lower(names), r"^(-?\d+)\.0$", r"\1")
    merged, names = distinct(
        pa.chunked_array([names if keeps_stops else without_full_stops(names)])
    )
    return merged[codes], names


def without_full_stops(texts: pa.Array) -> pa.Array:
    """The texts without a full stop after their last letter, which makes no other category."""
    return pc.replace_substring_regex(texts, r"(\pL)\.$", r"\1")


def are_keys(texts: pa.Array) -> bool:
    """True where most texts are one word with a digit in it, as UUIDs, codes and addresses are."""
    return pc.mean(pc.match_substring_regex(texts, r"^\S*\d\S*$")).as_py() > 0.5


def _counter(**options: Any) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(
        lowercase=False, token_pattern=_WORD, binary=True, dtype=np.float32, **options
    )


def common_words(texts: pa.Array) -> tuple[list[str], sp.csr_matrix | None]:
    """The commonest words, without those of one text or of nearly all, and which each text has."""
    counter = _counter(min_df=2, max_df=0.9, max_features=_MAX_WORDS)
    try:
        matrix = counter.fit_transform(texts.to_pylist())
    except ValueError:  # There is no such word.
        return [], None
    return counter.get_feature_names_out().tolist(), matrix


def words_in(texts: pa.Array, vocabulary: list[str]) -> sp.csr_matrix:
    """Which of these words each text has."""
    return _counter(vocabulary=vocabulary).transform(texts.to_pylist())
