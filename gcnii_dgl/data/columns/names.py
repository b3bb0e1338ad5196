"""What a column's name says: its role, that it identifies rows, or what kind of thing it holds."""

import re

from gcnii_dgl.data.formats.table import key_of, keys_of, words_of

ID = (":id", "id", "node_id", "node", "_id")
LABEL = ("label", "labels", "class", "y", ":label", "_labels")
SOURCE = (":start_id", "source", "src", "from", "source_id", "src_id", "from_id", "_start")
TARGET = (":end_id", "target", "dst", "to", "target_id", "dst_id", "to_id", "destination", "_end")
END_WORDS = {"source", "src", "subject", "head"}, {"target", "dst", "object", "tail"}
GRAPH = ("graph_id", "graph")
EDGE_ID = ("id", "edge_id", "eid", "index", "unnamed:_0")

_ID_WORDS = {"id", "uid", "uuid", "guid", "pk"}
_INDEX = re.compile(r"index|idx|unnamed:_\d+|_*index_level_\d+_*|level_\d|row_?(num(ber)?|no)|#|")
_KEY_ENDINGS = ("id", "key", "no", "nr", "num", "number", "code", "index", "idx", "row", "serial")
# Kinds of things that the two ends of an edge may name. Other words, like friend, name a role.
_KINDS = set(
    """account actor artist author book business course customer device director disease doctor
    drug film game gene group item merchant movie page paper patient person post product protein
    shop song store student tag track user video""".split()  # noqa: SIM905
)
_ROLES = re.compile(
    r"source|src|from|target|dst|dest.*|to|start|end|origin.*|head|tail|left|right|first|second|"
    r"other|.{1,2}|node|vertex|friend|follow.*|parent|child|send.*|receiv.*|recipient|cit(e[drs]?|ing|ation)|ref.*|"
    r"neighbou?r|manager|contact|partner|peer|related|similar|linked|out|"
    r"(pay|call|trust|rat|cit|invit|ment|address|assign|review|endors|lik|vot)ee"
)


def why_no_feature(name: str) -> str | None:
    """Why a column of this name is left out, whatever it holds."""
    words, keys = words_of(name), keys_of(name)
    letters = [word for word in words if not word.isdigit()]
    if _INDEX.fullmatch(key_of(name)) or _ID_WORDS & {*letters[:1], *letters[-1:]}:
        return "an identifier"
    if ":ignore" in keys:
        return "marked to be ignored"
    return "a mask" if key_of(name).endswith("_mask") else None


def may_be_a_key(name: str) -> bool:
    """True for names like userid and order_no, but also paid and price_index."""
    return name.casefold().rstrip(" .").endswith(_KEY_ENDINGS)


def could_name_a_type(name: str) -> bool:
    """False for an end's role, such as source or friend_id, and for what looks like an id."""
    words = [word for word in words_of(name) if word != "id"]
    return bool(words) and not any(each.isdigit() or _ROLES.fullmatch(each) for each in words)


def holds_ids_of_a_kind(name: str) -> bool:
    """True for names like user_id, movieId and product."""
    words = words_of(name)
    is_key = len(words) > 1 and words[-1] == "id" and key_of(name) not in (*EDGE_ID, *GRAPH)
    return could_name_a_type(name) and (is_key or key_of(name).removesuffix("s") in _KINDS)


def name_two_kinds(first: str, second: str) -> bool:
    """Whether two ends, such as user_id and item_id, seem to number different kinds of node."""
    spaces = [re.search(r":(?:START|END)_ID\((.*)\)", name) for name in (first, second)]
    if spaces[0] and spaces[1]:
        return spaces[0][1] != spaces[1][1]
    words = [words_of(re.sub(r"(?i)(?<=\w{3})id$", "_id", name)) for name in (first, second)]
    stems = [{word.removesuffix("s") for word in each if word != "id"} for each in words]
    if not all(stems) or stems[0] & stems[1]:
        return False
    if any(_ROLES.fullmatch(word) for stem in stems for word in stem):
        return False
    return all("id" in each for each in words) or all(stem & _KINDS for stem in stems)
