import os
from pathlib import Path

import pytest
import torch
from data_helpers import EDGES, NODES
from hypothesis import HealthCheck, settings

import gcnii_dgl  # Lets DGL import, whichever module asks for it first.

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def real_data(monkeypatch):
    """The folder of real graphs."""
    folder = Path(os.environ.get("GCNII_DATA") or Path(__file__).parents[2] / "shared/data")
    if not (folder / "musae_facebook").is_dir():
        pytest.skip("needs the real graphs: set GCNII_DATA to their folder")
    monkeypatch.setenv("GCNII_DATA", str(folder.resolve()))
    return folder.resolve()


@pytest.fixture
def gcnii(capsys, monkeypatch):
    """Run the command in this process: (exit status, standard output, standard error)."""
    from gcnii_dgl.cli.program import run_command

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            run_command([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def load(tmp_path):
    """`load_graph` on two files with this text."""

    def read(edges=EDGES, nodes=NODES, **options):
        for name, text in {"edges": edges, "nodes": nodes}.items():
            if text is not None:
                options[name] = tmp_path / f"{name}.csv"
                options[name].write_bytes(text if isinstance(text, bytes) else text.encode())
        return gcnii_dgl.load_graph(**options)

    return read
