import pytest
from data_helpers import EDGES, NODES

from gcnii_dgl import load_graph


@pytest.fixture
def load(tmp_path):
    """`load_graph` on two files with this text."""

    def read(edges=EDGES, nodes=NODES, **options):
        for name, text in {"edges": edges, "nodes": nodes}.items():
            if text is not None:
                options[name] = tmp_path / f"{name}.csv"
                options[name].write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_graph(**options)

    return read
