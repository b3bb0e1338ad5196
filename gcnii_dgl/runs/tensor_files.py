"""safetensors files that are replaced in one step, and that carry a checksum of their content."""

import hashlib
import json
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from gcnii_dgl.data.files import reading, replacing
from gcnii_dgl.errors import InputError

_CHECKSUM = "sha256"


def standalone(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copies on the CPU. safetensors refuses tensors that share memory, as tied weights do."""
    return {
        key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).contiguous()
        for key, value in tensors.items()
    }


def write_tensors(path: Path, tensors: dict[str, Tensor], texts: dict[str, str]) -> None:
    tensors = standalone(tensors)
    with replacing(path) as partial:
        try:
            texts = texts | {_CHECKSUM: _checksum(tensors, texts)}
            safetensors.torch.save_file(tensors, partial, texts)
        except safetensors.SafetensorError as error:  # It reports a full disk in this way.
            raise OSError(str(error)) from error


def read_tensors(path: Path, remedy: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and texts. Files of format 1 have no checksum."""
    damaged = InputError(f"{path} is cut off or damaged. {remedy}")
    with reading(path):
        try:
            with safetensors.safe_open(path, "pt") as file:
                texts = file.metadata() or {}
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise damaged from error
    if (stored := texts.pop(_CHECKSUM, None)) and stored != _checksum(tensors, texts):
        raise damaged
    return tensors, texts


def _checksum(tensors: dict[str, Tensor], texts: dict[str, str]) -> str:
    digest = hashlib.sha256(json.dumps(texts, sort_keys=True).encode())
    for key, tensor in sorted(tensors.items()):
        digest.update(json.dumps([key, str(tensor.dtype), list(tensor.shape)]).encode())
        if tensor.numel():
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
