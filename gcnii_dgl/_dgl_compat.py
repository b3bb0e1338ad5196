"""Make PyPI's DGL import, silently, beside a current torch.

This file also runs when Python starts (see setup.py), so it imports next to nothing and acts
only once DGL is being imported.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


class DGLImportHook:
    """Choose DGL's backend, and put an empty package in place of a GraphBolt that cannot load."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name == "dgl" and not _backend_is_configured():
            os.environ.setdefault("DGLBACKEND", "pytorch")
        if name == "dgl.graphbolt" and path and _built_only_for_other_torches(path[0]):
            return ModuleSpec(name, loader=None, is_package=True)
        return None


def _backend_is_configured() -> bool:
    folder = os.environ.get("DGLDEFAULTDIR", os.path.expanduser("~/.dgl"))
    return os.path.exists(os.path.join(folder, "config.json"))


def _built_only_for_other_torches(dgl_folder: str) -> bool:
    from pathlib import Path

    import torch

    builds = Path(dgl_folder, "graphbolt").glob("*graphbolt_pytorch_*")
    versions = {build.stem.rpartition("_")[2] for build in builds}
    return bool(versions) and torch.__version__.partition("+")[0] not in versions


def install() -> None:
    sys.meta_path.insert(0, DGLImportHook())
