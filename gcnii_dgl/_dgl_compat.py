"""Make PyPI's DGL import, silently, beside a current torch.

This file also runs when Python starts (see setup.py), so it imports next to nothing and acts
only once DGL is being imported.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import NoReturn

_GRAPHBOLT = "dgl.graphbolt"


class DGLImportHook:
    """Choose DGL's backend, and let DGL import although its GraphBolt cannot."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name == "dgl" and not _backend_is_configured():
            os.environ.setdefault("DGLBACKEND", "pytorch")
        if name == _GRAPHBOLT and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _GraphBoltLoader(name, spec.origin)
            return spec
        is_inside = name.startswith(_GRAPHBOLT + ".")
        if is_inside and (reason := vars(sys.modules[_GRAPHBOLT]).get("_unavailable")):
            raise ImportError(reason, name=name)
        return None


def _backend_is_configured() -> bool:
    folder = os.environ.get("DGLDEFAULTDIR", os.path.expanduser("~/.dgl"))
    return os.path.exists(os.path.join(folder, "config.json"))


class _GraphBoltLoader(SourceFileLoader):
    """Imports GraphBolt or, if that fails, leaves an empty package that says why when used."""

    def exec_module(self, module: ModuleType) -> None:
        empty = dict(vars(module))
        try:
            super().exec_module(module)
        except Exception as error:
            reason = (
                f"DGL's GraphBolt failed to load ({type(error).__name__}: {error}). It needs the "
                "torch that DGL was built for, and torchdata 0.9 or older. The rest of DGL works."
            )

            def refuse(name: str) -> NoReturn:
                raise AttributeError(f"{_GRAPHBOLT} has no {name!r}. {reason}")

            for name in [name for name in sys.modules if name.startswith(_GRAPHBOLT + ".")]:
                del sys.modules[name]
            vars(module).clear()
            vars(module).update(empty, __getattr__=refuse, _unavailable=reason)


def install() -> None:
    sys.meta_path.insert(0, DGLImportHook())
