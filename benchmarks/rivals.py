"""What a practitioner would train on a table with edges: boosted trees, and a tuned GCN in PyG."""

import time

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from peers import PyGPeer
from sklearn import ensemble, metrics
from torch import nn

SCORES = {
    "r2": metrics.r2_score,
    "roc_auc": metrics.roc_auc_score,
    "accuracy": lambda label, logits: (logits.argmax(1) == label).float().mean().item(),
}
_LOSSES = {
    "r2": F.mse_loss,
    "roc_auc": F.binary_cross_entropy_with_logits,
    "accuracy": F.cross_entropy,
}
_TREES = (
    {},
    {"learning_rate": 0.03, "max_iter": 400, "max_leaf_nodes": 12, "min_samples_leaf": 40},
    {"learning_rate": 0.05, "max_iter": 400, "max_features": 0.4, "l2_regularization": 5.0},
)


def arrays(graph):
    keys = "feat", "label", "train_mask", "val_mask", "test_mask"
    return [graph.ndata[key].to_dense().numpy() for key in keys]


def trees(graph, metric):
    """Validation and test scores, from the best of three settings on validation.

    The trees see a node's columns, their means over one and two hops, its degree, and the mean and
    the number of its neighbours' training labels.
    """
    feat, label, train, val, test = arrays(graph)
    sources, targets = (ends.numpy() for ends in graph.edges())
    edges = sp.csr_matrix(((sources != targets) * 1.0, (targets, sources)), (len(feat),) * 2)
    degree, known = edges @ np.ones(len(feat)), edges @ train
    near = edges @ feat / degree.clip(1)[:, None]
    far = edges @ near / degree.clip(1)[:, None]
    labels = np.where(known, edges @ np.where(train, label, 0) / known.clip(1), np.nan)
    inputs, results = np.column_stack([feat, near, far, degree, known, labels]), []
    for settings in _TREES:
        if metric == "r2":
            model = ensemble.HistGradientBoostingRegressor(**settings, random_state=0)
            outputs = model.fit(inputs[train], label[train]).predict(inputs)
        else:
            model = ensemble.HistGradientBoostingClassifier(**settings, random_state=0)
            outputs = model.fit(inputs[train], label[train]).decision_function(inputs)
        results.append([SCORES[metric](label[each], outputs[each]) for each in (val, test)])
    return max(results, key=lambda scores: scores[0])


class TunedGCN(nn.Module):
    """Luo, Shi and Wu's (2024) GCN, with BatchNorm and a weight for the node itself."""

    def __init__(self, in_feats, out_feats, layers, width=64, dropout=0.2):
        from torch_geometric.nn import GCNConv

        super().__init__()
        self.input, self.output = nn.Linear(in_feats, width), nn.Linear(width, out_feats)
        self.layers = nn.ModuleList(
            nn.ModuleList(
                [
                    GCNConv(width, width, normalize=False),
                    nn.Linear(width, width),
                    nn.BatchNorm1d(width),
                ]
            )
            for _ in range(layers)
        )
        self.dropout = dropout

    def forward(self, matrix, feat):
        hidden = torch.addmm(self.input.bias, feat, self.input.weight.T.contiguous())
        for conv, own, norm in self.layers:
            hidden = norm(conv(hidden, matrix) + own(hidden)).relu_()
            hidden = F.dropout(hidden, self.dropout, self.training)
        return self.output(hidden).squeeze(1)


def gcn(graph, metric, layers, epochs):
    """Validation and test scores at the best of every fifth epoch, and the seconds until then."""
    torch.manual_seed(0)
    feat, label, train, val, test = map(torch.from_numpy, arrays(graph))
    outputs = int(label.max()) + 1 if metric == "accuracy" else 1
    model, start = TunedGCN(feat.shape[1], outputs, layers), time.perf_counter()
    if metric == "accuracy":  # These graphs' features are bags of words.
        feat = feat.to_sparse_csr()
    else:
        feat, label = (feat - feat.mean(0)) / feat.std(0).clamp(min=1e-6), label.float()
    if metric == "r2":
        label = (label - label[train].mean()) / label[train].std()
    loss = _LOSSES[metric]
    matrix, best = PyGPeer.adapt(graph, None)[0], (-np.inf,)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    for epoch in range(1, epochs + 1):
        optimizer.zero_grad()
        loss(model.train()(matrix, feat)[train], label[train]).backward()
        optimizer.step()
        if epoch % 5 == 0:
            with torch.no_grad():
                outputs = model.eval()(matrix, feat)
            if (score := SCORES[metric](label[val], outputs[val])) > best[0]:
                seconds = time.perf_counter() - start
                best = score, SCORES[metric](label[test], outputs[test]), seconds
    return best
