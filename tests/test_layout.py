"""Imports point down the table in docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_imports_point_down():
    table = (ROOT / "docs/architecture.md").read_text().split("\n\n")[2].splitlines()[2:]
    rows = [re.findall(r"`(\w+)", row.split("|")[1]) for row in table]
    level = {name: index for index, names in enumerate(rows) for name in names}
    upward = []
    for path in (ROOT / "gcnii_dgl").rglob("[a-z]*.py"):
        own = path.relative_to(ROOT / "gcnii_dgl").parts[0].removesuffix(".py")
        imported = re.findall(r"from gcnii_dgl\.(\w+)", path.read_text())
        upward += [(path.name, name) for name in imported if level[name] < level[own]]
    assert upward == []
