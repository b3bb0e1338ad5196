"""What a trained model knows of its data, so that new data is read and numbered in the same way."""

from dataclasses import dataclass, field
from typing import Any

from gcnii_dgl.data.meaning.origin import Encoding
from gcnii_dgl.data.meaning.seen import Seen

IF_RESET = " If you reset its weights, `del model.gcnii_schema` makes it forget its training."


@dataclass(frozen=True)
class Schema:
    """A model's outputs, task and feature encoding. `fit` leaves one on it, as `gcnii_schema`."""

    classes: list[str] | None = None  # The names of its outputs.
    num_classes: int = 0  # That it was trained on. A run of format 1 may not say.
    numbering: int = 0  # The key of the training graph's class names, even where they were lost.
    target: dict[str, Any] = field(default_factory=dict)  # Its task, as JSON.
    weighted: bool | None = None  # None for a model that `fit` did not train.
    encoding: Encoding | None = None
    edges: int | None = None  # With learned embeddings of numbered nodes, the graph's `edges_key`.
    reading: dict[str, Any] = field(default_factory=dict)
    seen: Seen = field(default_factory=Seen)

    @property
    def kind(self) -> str:
        """The kind of its task."""
        return self.target.get("kind", "one label")

    @property
    def is_trained(self) -> bool:
        return self.weighted is not None

    @property
    def knows_only_symmetry(self) -> bool:
        """Whether it was trained on edges that went both ways, and that nothing had merged."""
        return self.is_trained and "directed" not in self.reading


def schema_of(model: object) -> Schema:
    return getattr(model, "gcnii_schema", Schema())
