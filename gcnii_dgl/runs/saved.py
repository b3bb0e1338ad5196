"""A saved run: run.json, and the safetensors file that it names. Loading executes nothing.

The weights are written first, under a name of their own, and run.json last, in one step. So a
folder holds the old run or the new one, whenever the writing stops.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

import gcnii_dgl
from gcnii_dgl.config.building import CLASSES, is_built_by_its_settings
from gcnii_dgl.data.files import RUN_FILE, reading, replacing
from gcnii_dgl.data.meaning.encoding_check import are_texts, encoded_width
from gcnii_dgl.data.meaning.schema import Schema, schema_of
from gcnii_dgl.data.meaning.seen import Seen
from gcnii_dgl.data.meaning.stamps import key_of_json
from gcnii_dgl.errors import InputError
from gcnii_dgl.runs.tensor_files import standalone
from gcnii_dgl.tasks.table import give_schema, task_in

FORMAT_VERSION = 2
# The fields of `Seen`, by their names in the file. Format 1 has the first alone.
_SEEN = {
    "_seen_nodes": "used",
    "_trained_nodes": "trained",
    "_tested_nodes": "tested",
    "_shown_nodes": "shown",
}


def check_format(version: Any, path: Path, newest: int = FORMAT_VERSION) -> None:
    if version > newest:
        raise InputError(
            f"{path} has the newer format {version}, and gcnii_dgl {gcnii_dgl.__version__} reads "
            f"up to format {newest}. Upgrade gcnii_dgl."
        )


def check_free(folder: Path) -> None:
    if (folder / RUN_FILE).exists():
        raise InputError(
            f"{folder} already holds a run. Choose another folder, or use --overwrite."
        )


def save(model: nn.Module, record: dict[str, Any], folder: Path) -> None:
    """Write a run, or replace one, in a folder that the caller has `claimed`."""
    schema = schema_of(model)
    seen = {key: torch.from_numpy(getattr(schema.seen, name)) for key, name in _SEEN.items()}
    # Older versions of safetensors cannot read an empty tensor back.
    tensors = standalone(model.state_dict() | {k: v for k, v in seen.items() if v.numel()})
    weights = safetensors.torch.save(tensors)
    checksum = hashlib.sha256(weights).hexdigest()
    is_ours = is_built_by_its_settings(model)
    description = {
        "format_version": FORMAT_VERSION,
        "gcnii_dgl_version": gcnii_dgl.__version__,
        "model": {"class": type(model).__name__, "settings": model.settings if is_ours else None},
        "weights_sha256": checksum,
        "classes": schema.classes,
        "num_classes": schema.num_classes,
        "numbering": schema.numbering,
        "target": schema.target,
        "weighted": schema.weighted,
        "reading": schema.reading,
        "features": schema.encoding,
        "edges": schema.edges,
        "training": record,
    }
    text = json.dumps(description, indent=1, default=lambda number: number.item())
    with replacing(_weights_file(folder, checksum)) as path:
        path.write_bytes(weights)
    with replacing(folder / RUN_FILE) as path:
        path.write_text(text)
    for old in set(folder.glob(f"weights-{'[0-9a-f]' * 12}.safetensors")) - {
        _weights_file(folder, checksum)
    }:
        old.unlink()


def _weights_file(folder: Path, checksum: str) -> Path:
    return folder / f"weights-{bytes.fromhex(checksum).hex()[:12]}.safetensors"


def read_description(folder: Path) -> dict[str, Any]:
    path = folder / RUN_FILE
    if not path.is_file():
        raise InputError(
            f"{folder} holds no finished run: there is no {RUN_FILE}. Check the path, or finish "
            "the training with --resume."
        )
    with reading(path, KeyError, TypeError):
        try:
            description = json.loads(path.read_bytes())
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path} is cut off or damaged ({error}). Copy the run again."
            ) from None
        check_format(description["format_version"], path)
    return description


def load_model(folder: str | os.PathLike, model: nn.Module | None = None) -> nn.Module:
    """The model of a saved run, ready to predict. For a class of your own, pass an instance."""
    folder = Path(folder)
    description = read_description(folder)
    with reading(
        folder / RUN_FILE,
        KeyError,
        TypeError,
        AttributeError,
        RuntimeError,
        safetensors.SafetensorError,
    ):
        path = _weights_file(folder, description["weights_sha256"])
        with reading(path):
            weights = path.read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise InputError(f"{path} is cut off or damaged. Copy the run again.")
        tensors = safetensors.torch.load(weights)
        seen = {name: tensors.pop(key).numpy() for key, name in _SEEN.items() if key in tensors}
        schema = _schema(description, Seen(**seen))
        if model is None:
            model = _empty_model(description["model"], len(tensors), folder)
            model.load_state_dict(tensors, assign=True)
        else:
            model.load_state_dict(tensors)
    give_schema(model, schema)
    return model.eval()


def _schema(description: dict[str, Any], seen: Seen) -> Schema:
    classes, encoding = description["classes"], description["features"]
    sizes = description["model"]["settings"] or {}
    schema = Schema(
        classes,
        description.get("num_classes", sizes.get("out_feats", len(classes or ()))),
        description.get("numbering", key_of_json(classes) if classes else 0),
        description.get("target") or _target_of_format_1(description),
        description["weighted"],
        encoding,
        description.get("edges"),
        description["reading"],
        seen,
    )
    if encoding is not None and (width := encoded_width(encoding)) != sizes.get("in_feats", width):
        raise ValueError("its features do not fit its model. Copy it again.")
    is_well_formed = {
        "classes": classes is None
        or (are_texts(classes) and len(classes) <= sizes.get("out_feats", len(classes))),
        "num_classes": isinstance(schema.num_classes, int),
        "target": task_in(schema).is_well_formed(),
        "weighted": isinstance(schema.weighted, bool | None),
        "reading": isinstance(schema.reading, dict),
    }
    if malformed := [name for name, holds in is_well_formed.items() if not holds]:
        raise ValueError(f"its field {malformed[0]!r} is malformed. Copy it again.")
    return schema


def _target_of_format_1(description: dict[str, Any]) -> dict[str, Any]:
    return {"kind": {False: "one label", True: "several labels"}[description["multilabel"]]}


def _empty_model(entry: dict[str, Any], tensors: int, folder: Path) -> nn.Module:
    if entry["settings"] is None:
        raise InputError(
            f"{folder} holds the weights of a {entry['class']} that is your own, or that you "
            f"changed. In Python, pass one to fill: load_model(folder, {entry['class']}(...))."
        )
    kind = CLASSES[entry["class"]]
    if kind.has_weights_in_each_layer and entry["settings"]["num_layers"] > tensors:
        raise InputError(f"{folder / RUN_FILE} names more layers than there are weights.")
    with torch.device("meta"):  # Allocates nothing, whatever the file claims.
        return kind(**entry["settings"])
