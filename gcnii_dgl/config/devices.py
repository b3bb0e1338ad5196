"""Which device a model trains or predicts on."""

import os

import torch

from gcnii_dgl.errors import InputError


def device_named(name: str | torch.device | None) -> torch.device:
    """The device of this name, or else a GPU if there is one for each process."""
    local = int(os.environ.get("LOCAL_RANK", 0))
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0  # Not with an old driver.
    if name is None:
        name = "cuda" if gpus >= int(os.environ.get("LOCAL_WORLD_SIZE", 1)) else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device must be cpu, cuda or cuda:N, not {name!r}.")
    if device.type == "cpu":
        return torch.device("cpu")
    index = local if device.index is None else device.index
    if index >= gpus:
        raise InputError(
            f"There is no device cuda:{index}: torch {torch.__version__} sees {gpus} GPUs. Use "
            "--device cpu, or install a CUDA build of torch."
        )
    return torch.device("cuda", index)
