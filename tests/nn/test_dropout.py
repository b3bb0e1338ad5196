"""Masks against the bounds that independent draws would keep, five deviations wide."""

import pytest
import torch
from helpers import assert_close

import gcnii_dgl
from gcnii_dgl.kernels.dropout import dropout

ROWS, COLUMNS = 4096, 256


def mask(rate):
    return (dropout(torch.ones(ROWS, COLUMNS), rate) != 0).double()


def standardised(rate):
    return (mask(rate) - (1 - rate)) / (rate * (1 - rate)) ** 0.5


def assert_standard_normal(scores):
    assert scores.abs().max() < 6
    assert abs(scores.square().mean() - 1) < 5 * (2 / scores.numel()) ** 0.5


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5, 0.6, 0.97])
def test_rate_and_scale(rate):
    assert abs(standardised(rate).mean()) < 5 / (ROWS * COLUMNS) ** 0.5
    assert_close(dropout(torch.ones(ROWS, COLUMNS), rate).unique(), [0, 1 / (1 - rate)])


def test_extreme_rates():
    assert mask(0).all()
    assert not mask(1).any()


@pytest.mark.parametrize("rate", [0.2, 0.6])
@pytest.mark.parametrize("along", ["columns", "nodes"])
def test_independent_within_a_mask(rate, along):
    values = standardised(rate) if along == "columns" else standardised(rate)[:600].T
    samples, count = values.shape
    assert_standard_normal(values.sum(0) / samples**0.5)
    first, second = torch.triu_indices(count, count, 1)
    assert_standard_normal((values.T @ values)[first, second] / samples**0.5)


def test_neighbouring_patterns_are_uniform():
    """Pairs can look independent when runs of eight are not."""
    for bits in mask(0.5).view(-1, 8), mask(0.5).T.reshape(-1, 8):
        counts = torch.bincount((bits @ 2.0 ** torch.arange(8).double()).long(), minlength=256)
        assert_standard_normal((counts - len(bits) / 256) / (len(bits) / 256) ** 0.5)


def test_independent_across_layers_and_steps():
    import dgl

    from gcnii_dgl import GCNII

    # With no edges and alpha = lambda = 0, a layer is its dropout and nothing else.
    model = GCNII(1, 64, 1, num_layers=6, alpha=0, lambda_=0, dropout=0.5)
    graph, ones, masks = dgl.graph(([], []), num_nodes=500), torch.ones(500, 64), []
    for _ in range(5):
        masks += [conv(graph, ones, ones).detach().flatten() - 1 for conv in model.layers]
    masks = torch.stack(masks).double()
    first, second = torch.triu_indices(30, 30, 1)
    assert_standard_normal((masks @ masks.T)[first, second] / masks.shape[1] ** 0.5)
    # In the fused chain, an element survives six independent masks one time in 64.
    survivors = model.steps(0, [graph] * 6, ones, ones, [None] * 6).count_nonzero()
    assert abs(survivors - 500) < 5 * 500**0.5


@pytest.mark.parametrize("shape", [(), (0, 4), (9000,), (300, 30), (100, 3, 30)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_the_public_function_takes_what_torchs_does(shape, dtype):
    feat = torch.ones(shape[::-1], dtype=dtype).permute(tuple(reversed(range(len(shape)))))
    assert gcnii_dgl.dropout(feat.requires_grad_(), 0.75, training=False) is feat
    out = gcnii_dgl.dropout(feat, 0.75)
    assert (out.shape, out.dtype) == (shape, dtype)
    assert set(out.flatten().tolist()) <= {0, 4}
    assert torch.equal(torch.autograd.grad(out.sum(), feat)[0], out)
    assert feat.numel() < 9000 or out.float().mean().item() == pytest.approx(1, abs=0.1)


def test_a_huge_value_that_is_dropped_becomes_zero():
    out = dropout(torch.full((20, 20), torch.finfo().max), 0.5)
    assert out.unique().tolist() == [0, torch.inf]
