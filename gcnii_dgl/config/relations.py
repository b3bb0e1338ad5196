"""A weight for each relation of a graph with several, chosen by its training labels."""

from dataclasses import replace

from gcnii_dgl.config.traits import Probe
from gcnii_dgl.data.meaning.features import learns_embeddings
from gcnii_dgl.data.meaning.node_types import RELATION_FIELD, by_relation
from gcnii_dgl.tasks.training_data import TrainingData

_CHOICES = (0.3, 0.03)  # Beside 1. Weights count only against each other and the self-loops.
_LEAST_GAIN = 0.01  # In the share of the labels' variance that the probe explains.
_MOST_TRIED = 16  # The relations with the most edges.


def with_relation_weights(data: TrainingData) -> TrainingData:
    """Turn down, one at a time, each relation without which neighbours say more of the labels."""
    one, names = data.graphs[0], data.schema.reading.get("relations", [])
    is_open = len(data.graphs) == 1 and not data.is_further and RELATION_FIELD in one.graph.edata
    if not is_open or len(names) < 2 or learns_embeddings(data.schema.encoding):
        return data
    probe = Probe(one, data.scaling, data.task)
    counts = one.graph.edata[RELATION_FIELD].bincount()[1:]

    def merit(weights: list[float]) -> float:
        explained = probe.explained(by_relation(one.graph, one.edge_weight, weights))
        return max(explained["two_hops"], explained["far"])

    chosen = [1.0] * len(names)
    best = merit(chosen)
    for relation in counts.argsort(descending=True)[: min(_MOST_TRIED, int((counts > 0).sum()))]:
        for weight in _CHOICES:
            tried = [weight if at == relation else each for at, each in enumerate(chosen)]
            if (score := merit(tried)) >= best + _LEAST_GAIN:
                chosen, best = tried, score
    if min(chosen) == 1:
        return data
    schema = replace(data.schema, reading=data.schema.reading | {"relation_weights": chosen})
    weighted = replace(one, edge_weight=by_relation(one.graph, one.edge_weight, chosen))
    return replace(data, graphs=[weighted], schema=schema)
