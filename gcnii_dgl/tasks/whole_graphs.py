"""A class or numbers for each of many graphs. The kinds of label are those that nodes can have."""

from dataclasses import replace
from typing import Any

import numpy as np

from gcnii_dgl.batching.graphs import WholeGraphs
from gcnii_dgl.errors import InputError
from gcnii_dgl.tasks.training_data import TrainingData


class GraphsData(TrainingData):
    subject = "graphs"

    @classmethod
    def of(cls, data: TrainingData) -> "GraphsData":
        """The data of a joint graph, in which one labelled node stands for each graph."""
        if len(data.graphs) > 1:
            raise InputError("Load the graphs as one data set, or pass lists of (graph, label).")
        one = WholeGraphs(**vars(data.graphs[0]))
        if not all(np.isin(nodes, one.cutter.starts).all() for nodes in one.nodes.values()):
            raise InputError(
                "Whole graphs have their label and their split on the first node alone."
            )
        # A graph from `save_graphs` has lost the note of how it was read.
        schema = replace(data.schema, reading=data.schema.reading | {"whole_graphs": True})
        return cls([one], data.origin, schema, data.task, data.is_further)

    @property
    def _sizes(self) -> np.ndarray:
        """The training graphs' numbers of nodes."""
        (one,) = self.graphs
        assert isinstance(one, WholeGraphs)
        return np.asarray(one.cutter.sizes[one.cutter.graph_of(one.nodes["train"].numpy())])

    @property
    def stored_traits(self) -> dict[str, Any]:
        return self.plain_traits()

    @property
    def keep_best(self) -> str:
        """A first epoch can rank few graphs well, and still give all of them one class."""
        is_ranked = self.task.keep_best == "roc_auc" and not self.task.decides
        return "accuracy" if is_ranked else self.task.keep_best

    @property
    def model_arguments(self) -> dict[str, Any]:
        return {"usual_nodes": round(float(self._sizes.mean()), 1)}

    def nodes_at_once(self, batch_size: int | None) -> int:
        return int(self._sizes.max() + self._sizes.mean() * min(batch_size or 0, len(self._sizes)))
