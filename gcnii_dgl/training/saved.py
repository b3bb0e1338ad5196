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
from torch import Tensor, nn

import gcnii_dgl
from gcnii_dgl.data.files import RUN_FILE, reading, replacing
from gcnii_dgl.data.origin import Schema, schema_of
from gcnii_dgl.errors import InputError
from gcnii_dgl.training.models import CLASSES

FORMAT_VERSION = 1
_SEEN = "_seen_nodes"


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


def standalone(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory, as tied weights do."""
    return {
        key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).contiguous()
        for key, value in tensors.items()
    }


def save(
    model: nn.Module, record: dict[str, Any], folder: str | os.PathLike, overwrite: bool
) -> None:
    folder, schema = Path(folder), schema_of(model)
    if not overwrite:
        check_free(folder)
    tensors = standalone(model.state_dict() | {_SEEN: torch.from_numpy(schema.seen)})
    weights = safetensors.torch.save(tensors)
    checksum = hashlib.sha256(weights).hexdigest()
    is_ours = type(model) in CLASSES.values()
    description = {
        "format_version": FORMAT_VERSION,
        "gcnii_dgl_version": gcnii_dgl.__version__,
        "model": {"class": type(model).__name__, "settings": model.settings if is_ours else None},
        "weights_sha256": checksum,
        "classes": schema.classes,
        "multilabel": schema.multilabel,
        "weighted": schema.weighted,
        "reading": schema.reading,
        "features": schema.encoding,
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
    with reading(folder / RUN_FILE, KeyError, TypeError, RuntimeError, safetensors.SafetensorError):
        path = _weights_file(folder, description["weights_sha256"])
        with reading(path):
            weights = path.read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise InputError(f"{path} is cut off or damaged. Copy the run again.")
        tensors = safetensors.torch.load(weights)
        seen = tensors.pop(_SEEN).numpy()
        if model is None:
            model = _empty_model(description["model"], len(tensors), folder)
            model.load_state_dict(tensors, assign=True)
        else:
            model.load_state_dict(tensors)
        model.gcnii_schema = Schema(  # type: ignore[assignment]
            classes=description["classes"],
            multilabel=description["multilabel"],
            weighted=description["weighted"],
            encoding=description["features"],
            reading=description["reading"],
            seen=seen,
        )
    return model.eval()


def _empty_model(entry: dict[str, Any], tensors: int, folder: Path) -> nn.Module:
    if entry["settings"] is None:
        raise InputError(
            f"{folder} holds the weights of a {entry['class']}, which is not one of our models. "
            f"In Python, pass one to fill: load_model(folder, {entry['class']}(...))."
        )
    if entry["class"] != "APPNP" and entry["settings"]["num_layers"] > tensors:
        raise InputError(f"{folder / RUN_FILE} names more layers than there are weights.")
    with torch.device("meta"):  # Allocates nothing, whatever the file claims.
        return CLASSES[entry["class"]](**entry["settings"])
