"""DGL's own recipes, with our layers in place of its."""

import gc

import dgl
import dgl.nn
import pytest
import torch
from helpers import assert_close, assert_same_with_gradients, communities, dense_operator
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import (
    APPNP,
    GCN,
    GCNII,
    ChebNet,
    GCN2Conv,
    GCNConv,
    GCNIIConv,
    InputError,
    ResGCNII,
    ResGCNIIConv,
    SpectralCNN,
    prepare,
)
from gcnii_dgl.propagation import normalise, propagation_of

MODELS = [GCNII, ResGCNII, GCN, ChebNet, APPNP]


def shop(users=12, items=7, seed=0):
    torch.manual_seed(seed)
    bought = torch.randint(users, (30,)), torch.randint(items, (30,))
    relations = {
        ("user", "buys", "item"): bought,
        ("item", "sold", "user"): bought[::-1],
        ("user", "follows", "user"): tuple(torch.randint(users, (2, 25))),
    }
    graph = dgl.heterograph(relations, {"user": users, "item": items})
    for relation in graph.etypes:
        graph.edges[relation].data["w"] = torch.rand(graph.num_edges(relation))
    return graph, {"user": torch.randn(users, 4), "item": torch.randn(items, 4)}


def dense_relation(relation, weights):
    sources, targets = relation.edges()
    matrix = torch.zeros(relation.num_dst_nodes(), relation.num_src_nodes())
    weights = torch.ones(len(sources)) if weights is None else weights
    matrix.index_put_((targets, sources), weights, accumulate=True)
    rows, columns = (sums + (sums == 0) for sums in (matrix.sum(1), matrix.sum(0)))
    return matrix / rows[:, None].sqrt() / columns.sqrt()


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 99), st.booleans(), st.booleans())
def test_a_relation_is_normalised_by_both_sides_without_loops(users, items, seed, weighs, residual):
    graph, feat = shop(users, items, seed)
    relation, conv = graph["buys"], GCNIIConv(4, 1, alpha=0.3, residual=residual)
    weights, initial = relation.edata["w"] if weighs else None, torch.randn(items, 4)
    inputs = [each.requires_grad_() for each in (feat["user"], feat["item"], initial)]
    support = 0.7 * dense_relation(relation, weights) @ feat["user"] + 0.3 * initial
    expected = (1 - conv.beta) * support + conv.beta * support @ conv.weight
    actual = conv(relation, (feat["user"], feat["item"]), initial, weights)
    assert_same_with_gradients(actual, expected + residual * feat["item"], [*inputs, conv.weight])


def test_gcnconv_equals_graphconv_inside_heterographconv():
    graph, feat = shop()
    graph = graph.edge_type_subgraph(["buys", "sold"])
    ours = dgl.nn.HeteroGraphConv({name: GCNConv(4, 3, bias=True) for name in graph.etypes})
    layers = {name: dgl.nn.GraphConv(4, 3, allow_zero_in_degree=True) for name in graph.etypes}
    theirs = dgl.nn.HeteroGraphConv(layers)
    theirs.load_state_dict(ours.state_dict())
    for name, rows in theirs(graph, feat).items():
        assert_close(ours(graph, feat)[name], rows)


def on_blocks(conv, graph, feat, sampler, weighs):
    nodes = {name: torch.arange(graph.num_nodes(name)).flip(0)[:5] for name in graph.ntypes}
    inputs, _, (block,) = sampler.sample(graph, nodes)
    given = {name: feat[name][ids] for name, ids in inputs.items()}
    return on(conv, block, given, weighs), nodes


def on(conv, graph, feat, weighs):
    arguments = {
        name: (feat[target][: graph.num_dst_nodes(target)], graph[name].edata["w"])[: 1 + weighs]
        for _, name, target in graph.canonical_etypes
    }
    return conv(graph, feat, mod_args=arguments)


@pytest.mark.parametrize("weighs", [False, True])
def test_blocks_with_several_relations_equal_the_whole_graph_or_are_unbiased(weighs):
    graph, feat = shop()
    conv = dgl.nn.HeteroGraphConv({name: GCNIIConv(4, 1) for name in graph.etypes})
    whole, prepared = on(conv, graph, feat, weighs), prepare(graph)
    exact, nodes = on_blocks(conv, prepared, feat, dgl.dataloading.NeighborSampler([-1]), weighs)
    dgl.seed(0)
    sampler = dgl.dataloading.NeighborSampler([2])
    draws = [on_blocks(conv, prepared, feat, sampler, weighs)[0] for _ in range(200)]
    for name, ids in nodes.items():
        assert_close(exact[name], whole[name][ids])
        assert_close(on(conv, prepared, feat, weighs)[name], whole[name])
        assert_close(sum(each[name] for each in draws) / 200, whole[name][ids], 0.15)


def test_blocks_of_relations_that_would_be_wrong_are_refused():
    graph, feat = shop()
    conv = dgl.nn.HeteroGraphConv({name: GCNIIConv(4, 1) for name in graph.etypes})
    sampler = dgl.dataloading.NeighborSampler
    with pytest.raises(InputError, match="prepare"):
        on_blocks(conv, graph, feat, sampler([2]), False)
    with pytest.raises(InputError, match="biased"):
        on_blocks(conv, prepare(graph), feat, sampler([2], prob="w"), False)
    (edited := prepare(graph)).add_edges([0], [0], etype="buys")
    with pytest.raises(InputError, match="prepare"):
        on_blocks(conv, edited, feat, sampler([2]), False)
    (edited := prepare(graph)).edges["buys"].data["w"] = torch.rand(30)
    with pytest.raises(InputError, match="prepare"):
        on_blocks(conv, edited, feat, sampler([2]), True)


def test_layers_that_need_a_nodes_own_row_refuse_two_types():
    graph, feat = shop(7, 7)
    with pytest.raises(InputError, match="GCNIIConv or GCNConv"):
        ResGCNIIConv(4)(graph["buys"], feat["user"], feat["item"])
    with pytest.raises(InputError, match="source, destination"):
        GCNConv(4, 4, residual=True)(graph["buys"], feat["user"])


def test_a_relations_operator_is_kept_until_an_edit_and_no_longer_than_the_graph():
    gc.collect()
    before, graph = len(normalise._relations), shop()[0]
    first = propagation_of(graph["buys"], two_types=True)
    assert propagation_of(graph["buys"], two_types=True) is first
    graph.add_edges([0], [0], etype="buys")
    assert len(propagation_of(graph["buys"], two_types=True).adjacency.sources) == 31
    graph.add_nodes(1, ntype="item")
    assert propagation_of(graph["buys"], two_types=True).num_targets == 8
    del graph
    gc.collect()
    assert len(normalise._relations) == before


@pytest.mark.parametrize("shared", [True, False])
def test_gcn2conv_is_dgls_from_the_same_seed(shared):
    graph, feat, layers = dgl.add_self_loop(dgl.rand_graph(20, 60)), torch.randn(20, 8), []
    for kind in GCN2Conv, dgl.nn.GCN2Conv:
        torch.manual_seed(1)
        layers.append(kind(8, 3, project_initial_features=shared, activation=torch.relu))
    ours, theirs = layers
    ours.load_state_dict(ours.state_dict() | {"bias": (bias := torch.randn(8))})
    theirs.load_state_dict(theirs.state_dict() | {"bias": bias})
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_close(ours(graph, feat, 2 * feat), theirs(graph, feat, 2 * feat))


@pytest.mark.parametrize("weighs", [False, True])
def test_eweight_scales_messages_and_leaves_the_degrees(weighs):
    graph = dgl.graph(([0, 1, 2, 2, 3], [1, 2, 0, 2, 0]))
    weights = torch.rand(5) + 0.5 if weighs else None
    model, feat, mask = GCN(3, 3, 3, 1).eval(), torch.randn(4, 3), torch.rand(5).requires_grad_()
    factors = torch.ones(4, 4).index_put(graph.edges()[::-1], mask)
    expected = (dense_operator(graph, weights) * factors).float() @ feat @ model.layers[0].weight
    assert_same_with_gradients(model(graph, feat, weights, eweight=mask), expected, [mask])


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("prepared", [False, True])
def test_gnnexplainer_runs(kind, prepared):
    graph = prepare(communities()) if prepared else communities()
    model, feat = kind(8, 16, 3, 2).eval(), graph.ndata["feat"]
    explainer = dgl.nn.GNNExplainer(model, 2, num_epochs=3, alpha1=0, alpha2=0, log=False)
    _, near, columns, edges = explainer.explain_node(5, graph, feat)
    assert (columns.shape, edges.shape) == ((8,), (near.num_edges(),))
    ones, feat = torch.ones(near.num_edges(), requires_grad=True), near.ndata["feat"]
    assert_close(out := model(near, feat, eweight=ones), model(near, feat))
    assert torch.autograd.grad(out.square().sum(), ones)[0].any()


def test_a_spectral_model_refuses_eweight():
    graph = communities(30)
    with pytest.raises(InputError, match="eweight"):
        SpectralCNN(8, 4, 3, eigenvectors=4)(
            graph, graph.ndata["feat"], eweight=torch.rand(graph.num_edges())
        )


class OnGraph(torch.nn.Module):
    def __init__(self, model, graph):
        super().__init__()
        self.model, self.graph = model, graph

    def forward(self, *inputs):
        return self.model(self.graph, *inputs)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.")
@pytest.mark.parametrize("kind", MODELS)
def test_a_trace_follows_new_features_and_draws_new_masks(kind):
    model = OnGraph(kind(40, 16, 3, 2), communities(50)).eval()
    first, second = torch.eye(50, 40), torch.randn(50, 40, requires_grad=True)
    traced = torch.jit.trace(model, first)
    assert_same_with_gradients(traced(second), model(second), [second])
    weights = torch.rand(model.graph.num_edges())
    traced = torch.jit.trace(model, (first, torch.ones_like(weights)))
    assert_close(traced(second, weights), model(second, weights))
    traced = torch.jit.trace(model.train(), first, check_trace=False)
    assert not torch.equal(traced(second), traced(second))


class Around(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.conv = torch.nn.Linear(8, 16), GCN2Conv(16, 1)

    def forward(self, graph, feat):
        hidden = self.first(feat).relu()
        return self.conv(graph, hidden, hidden).tanh()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [*MODELS, Around])
def test_a_compiled_model_gives_the_same(kind):
    graph, model = communities(50), kind() if kind is Around else kind(8, 16, 3, 2).eval()
    compiled = torch.compile(model, backend="aot_eager")
    for feat in torch.randn(2, 50, 8):
        assert_same_with_gradients(compiled(graph, feat), model(graph, feat), model.parameters())
    torch._dynamo.reset()
