import dgl
import pytest
import torch
from dgl import dataloading
from helpers import (
    assert_close,
    assert_same_with_gradients,
    communities,
    dense_model,
    dense_operator,
    graphs,
    random_graph,
    undirected,
)
from hypothesis import given
from hypothesis import strategies as st

from gcnii_dgl import GCNII, GCNIIConv, InputError, prepare


def blocks_of(graph, seeds, fanouts):
    seeds = torch.tensor(seeds, dtype=graph.idtype)
    return dataloading.NeighborSampler(fanouts).sample(graph, seeds)[2]


def p1(sample, weights=None):
    ones = torch.ones(sample.num_src_nodes(), 1)
    return GCNIIConv(1, 1, 0, 0)(sample, ones, ones[: sample.num_dst_nodes()], weights).flatten()


def load(graph, sampler, ids, batch_size=16, **options):
    return dataloading.DataLoader(graph, ids, sampler, batch_size=batch_size, **options)


@pytest.mark.parametrize("seeds", [[0], [0, 1], [0, 2], [0, 2, 1]])
def test_a_path_gives_one_value_in_any_batch(seeds):
    (block,) = blocks_of(prepare(undirected([0, 1], [1, 2])), seeds, [-1])
    assert_close(p1(block)[0], 0.9082, 1e-4)


@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("sampler", ["neighbor", "labor", "labor with importance"])
def test_a_sampled_hub_is_unbiased(loops, sampler):
    star = undirected([0] * 20, list(range(1, 21)))
    star = prepare(dgl.add_self_loop(star) if loops else star)
    dgl.seed(0)
    if sampler == "neighbor":
        sampler = dataloading.NeighborSampler([5])
    else:
        sampler = dataloading.LaborSampler([5], importance_sampling=-("importance" in sampler))
    values = torch.cat([p1(sampler.sample(star, torch.tensor([0]))[2][0]) for _ in range(150)])
    assert_close(values.mean(), 3.1337, 0.03)


def test_labor_is_unbiased_where_a_node_often_draws_no_neighbour():
    stars = prepare(dgl.batch([undirected([0] * 20, list(range(1, 21)))] * 3000))
    dgl.seed(0)
    values = p1(dataloading.LaborSampler([1]).sample(stars, torch.arange(3000) * 21)[2][0])
    assert (values.mean() - 3.1337).abs() < 4 * values.std() / 3000**0.5


@pytest.mark.parametrize(
    "sample",
    [
        lambda *on: dataloading.NeighborSampler([2], prob="p").sample(*on)[2][0],
        lambda *on: dataloading.NeighborSampler([2], prob="p", fused=False).sample(*on)[2][0],
        lambda *on: dataloading.NeighborSampler([2], mask="is_kept").sample(*on)[2][0],
        lambda *on: dataloading.LaborSampler([2], prob="p").sample(*on)[2][0],
        lambda *on: next(iter(load(on[0], dataloading.NeighborSampler([2], prob="p"), on[1])))[2][
            0
        ],
        lambda graph, seeds: dgl.to_block(graph.sample_neighbors(seeds, 2, "in", "p"), seeds),
        lambda *on: dgl.to_block(dgl.sampling.sample_neighbors(*on, 2, prob="p"), on[1]),
        lambda *on: dgl.to_block(dgl.sampling.sample_labors(*on, 2, prob="p")[0], on[1]),
        lambda *on: dataloading.ShaDowKHopSampler([2], prob="p").sample(*on)[2],
        lambda graph, seeds: dgl.to_block(dgl.sampling.select_topk(graph, 2, "p", seeds), seeds),
        lambda graph, seeds: dataloading.NeighborSampler([2], prob="p").sample(
            graph.subgraph(graph.nodes()), seeds
        )[2][0],
    ],
)
def test_a_block_that_was_not_drawn_uniformly_is_refused(sample):
    graph = communities()
    graph.edata["p"] = torch.rand(graph.num_edges())
    graph.edata["is_kept"] = graph.edata["p"] > 0.3
    block = sample(prepare(graph), torch.arange(5))
    with pytest.raises(InputError, match=r"prob=.*biased"):
        p1(block)


def test_a_graph_that_was_made_under_inference_mode():
    with torch.inference_mode():
        graph = undirected([0, 1], [1, 2])
        graph.edata["w"] = torch.tensor([3.0, 1, 3, 1])
    (block,) = blocks_of(prepared := prepare(graph), [0], [-1])
    assert_close(p1(block, block.edata["w"]), [0.9208], 1e-4)
    with torch.inference_mode():
        graph.edata["w"][1] = 9
    (block,) = blocks_of(prepared, [0], [-1])
    with pytest.raises(InputError, match="not ones that prepare saw"):
        p1(block, block.edata["w"])


@pytest.mark.parametrize("fanout", [1, 3])
def test_weighted_sampling_with_self_loops_is_unbiased(fanout):
    """Many copies of one small graph, so that one block holds many samples of each node."""
    small, weights = dgl.add_self_loop(random_graph(5, 25)), torch.rand(30) * 3
    graph = prepare(dgl.batch([small] * 3000), weights.repeat(3000))
    dgl.seed(0)
    (block,) = blocks_of(graph, list(range(15000)), [fanout])
    values = p1(block, block.edata["weight"]).view(3000, 5)
    error = values.mean(0) - dense_operator(small, weights).sum(1)
    assert (error.abs() < 5 * values.std(0) / 3000**0.5 + 1e-5).all()


@given(graphs(), st.booleans(), st.booleans())
def test_full_neighbour_blocks_equal_the_formula(case, variant, residual):
    graph, weights = case
    model = GCNII(3, 9, 2, num_layers=3, variant=variant, residual=residual).eval()
    feat, seeds = torch.randn(graph.num_nodes(), 3), torch.randperm(graph.num_nodes())[:3]
    blocks = blocks_of(prepare(graph, weights), seeds.tolist(), [-1] * 3)
    per_block = None if weights is None else [block.edata["weight"] for block in blocks]
    actual = model(blocks, feat[blocks[0].srcdata[dgl.NID]], per_block)
    expected = dense_model(model, dense_operator(graph, weights), feat, add=residual)[seeds]
    assert_same_with_gradients(actual, expected, model.parameters())


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "sampler",
    [
        lambda: dataloading.MultiLayerFullNeighborSampler(2),
        lambda: dataloading.NeighborSampler([100, 100]),
        lambda: dataloading.LaborSampler([100, 100]),
        lambda: dataloading.ShaDowKHopSampler([-1, -1]),
    ],
    ids=["full", "neighbor", "labor", "shadow"],
)
def test_dgl_loaders_with_all_neighbours_are_exact(sampler, weighted, workers):
    graph, model = communities(), GCNII(8, 16, 3, num_layers=2).eval()
    graph.edata["other"], graph.edata["w"] = torch.rand(2, graph.num_edges())
    weights = graph.edata["w"] if weighted else None
    expected = dense_model(model, dense_operator(graph, weights), graph.ndata["feat"])
    for inputs, outputs, sample in load(
        prepare(graph), sampler(), torch.arange(6), 3, num_workers=workers
    ):
        if weighted:
            weights = (
                [b.edata["w"] for b in sample] if isinstance(sample, list) else sample.edata["w"]
            )
        logits = model(sample, graph.ndata["feat"][inputs], weights)
        assert_close(logits[: len(outputs)], expected[outputs])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ["cluster", "saint"])
def test_subgraphs_use_whole_graph_degrees(tmp_path, name, weighted):
    graph = communities()
    graph.edata["w"] = torch.rand(graph.num_edges())
    weights = graph.edata["w"] if weighted else None
    degrees = torch.ones(240).index_add(0, graph.edges()[1], graph.edata["w"] ** weighted).double()
    operator, graph = dense_operator(graph, weights), prepare(graph)
    if name == "cluster":
        try:
            sampler = dataloading.ClusterGCNSampler(graph, 8, str(tmp_path / "parts.pkl"))
        except dgl.DGLError as error:
            if "Metis only supports int64" in str(error):
                pytest.skip("this build of DGL cannot call its own METIS")
            raise
    else:
        sampler = dataloading.SAINTSampler("node", 100)
    for sample in load(graph, sampler, torch.arange(8), 4):
        ids, root = sample.ndata[dgl.NID], degrees.sqrt()
        inside = operator[ids][:, ids]
        # Rows are rescaled to keep the whole operator's fixed point, the root of the degrees.
        expected = inside.sum(1) * root[ids] / (inside @ root[ids])
        assert_close(p1(sample, sample.edata["w"] if weighted else None), expected)


def test_a_sampler_can_be_reused_on_an_int32_graph():
    graph, sampler = prepare(communities().int()), dataloading.MultiLayerFullNeighborSampler(1)
    for seeds in torch.randperm(240, dtype=torch.int32).split(30):
        assert_close(p1(*sampler.sample(graph, seeds)[2]), dense_operator(graph).sum(1)[seeds])


def test_prepare_changes_neither_the_graph_nor_its_result():
    graph = random_graph(20, 50)
    prepared = prepare(graph, torch.rand(50))
    assert (len(graph.ndata), len(graph.edata), type(graph)) == (0, 0, dgl.DGLGraph)
    assert torch.equal(p1(prepared), p1(graph))


@pytest.mark.parametrize(
    "edit",
    [
        lambda graph: dgl.add_edges(graph, [7], [8]),
        lambda graph: dgl.remove_edges(graph, [49]),
        lambda graph: dgl.remove_nodes(graph, [19]),
        lambda graph: dgl.reverse(graph, copy_edata=True),
        lambda graph: dgl.to_bidirected(graph, copy_ndata=True),
    ],
)
def test_edits_after_prepare_are_never_stale(edit):
    edited = edit(prepare(random_graph(20, 50)))
    expected = dense_operator(edited).sum(1)
    assert_close(p1(edited), expected)
    with pytest.raises(InputError, match="prepare"):
        p1(*blocks_of(edited, [0, 1, 2], [-1]))
    assert_close(p1(*blocks_of(prepare(edited), [0, 1, 2], [-1])), expected[:3])


@pytest.mark.parametrize("in_place", [False, True])
def test_weights_changed_outside_the_block_are_noticed(in_place):
    graph = prepare(undirected([0, 1], [1, 2]), torch.tensor([1.0, 2, 1, 2]))
    weights = graph.edata["weight"] if in_place else graph.edata["weight"].clone()
    weights[1::2] = 50
    graph.edata["weight"] = weights
    (block,) = blocks_of(graph, [0], [-1])
    with pytest.raises(InputError, match="prepare"):
        p1(block, block.edata["weight"])


def test_weights_that_are_all_ones_in_this_block_keep_their_degrees():
    graph, weights = undirected([0, 1], [1, 2]), torch.tensor([1.0, 9, 1, 9])
    (block,) = blocks_of(prepare(graph, weights), [0], [-1])
    assert_close(p1(block, block.edata["weight"]), dense_operator(graph, weights).sum(1)[:1])


def test_blocks_that_cannot_be_right_are_refused():
    graph, model = communities(), GCNII(8, 8, 3, num_layers=2)
    with pytest.raises(InputError, match="prepare"):
        p1(*blocks_of(graph, [0], [2]))
    (block,) = blocks_of(prepare(graph), [0], [2])
    with pytest.raises(InputError, match="prepare"):
        p1(block, torch.rand(2))
    with pytest.raises(InputError, match=r"\(240, 8\).*\(3, 8\)"):
        model.layers[0](block, torch.ones(3, 8), graph.ndata["feat"])
    with pytest.raises(InputError, match=r"2 layers.*but got 1 blocks"):
        model([block], torch.ones(3, 8))
    with pytest.raises(InputError, match=r"\(240, 8\).*3 source nodes"):
        GCNII(8, 8, 3, num_layers=1)([block], graph.ndata["feat"])
