"""A model as a graph filter: how strongly it passes each frequency."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from gcnii_dgl.errors import InputError
from gcnii_dgl.nn.base import Model
from gcnii_dgl.nn.layered import LayeredModel
from gcnii_dgl.nn.plain import is_plain
from gcnii_dgl.propagation import Propagation
from gcnii_dgl.propagation.adjacency import Adjacency

_FREQUENCIES, _SIGNALS = 101, 16


@torch.no_grad()
def frequency_response(model: nn.Module) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues from 0 to 2, and the gain at each of the graph layers without their ReLUs.

    The gain is the root mean square of the logits for random features, and 1 at its peak. The
    eigenvalues are L's for ChebNet and the spectral CNN, and those of I - P for the others. For a
    ChebNet that computes lambda_max from its graph, they are those of 2 L / lambda_max.

    Example:
        >>> from gcnii_dgl import GCN
        >>> eigenvalues, gains = frequency_response(GCN(8, 8, 3, num_layers=2))
        >>> np.allclose(gains, (1 - eigenvalues) ** 2)
        True
    """
    if not isinstance(model, Model) or not is_plain(model):
        raise InputError(
            f"The response of this {type(model).__name__} is unknown: it is not ours, or it has "
            "hooks or overridden methods."
        )
    if not model.is_linear_without_relus:
        raise InputError(
            f"{type(model).__name__} normalises each node, so it is no filter of frequencies. "
            "Train with --model gcnii for one, or see the energy by layer."
        )
    model = copy.deepcopy(model).cpu().double().eval()
    shape, generator = (_SIGNALS, model.settings["in_feats"]), torch.Generator().manual_seed(0)
    signals = torch.randn(shape, generator=generator, dtype=torch.float64)
    if isinstance(model, LayeredModel):
        eigenvalues = torch.linspace(0, 2, _FREQUENCIES, dtype=torch.float64)
        logits = _through_steps(model, signals, eigenvalues)
    else:
        eigenvalues, logits = model.linear_response(signals)
    gains = logits.flatten(1).square().mean(1).sqrt()
    return eigenvalues.numpy(), (gains / gains.max().clamp(min=1e-300)).numpy()


def _through_steps(model: LayeredModel, signals: Tensor, eigenvalues: Tensor) -> Tensor:
    """The model's outputs in the operator's eigenbasis, where the operator is diagonal."""
    for layer in model.modules():
        if hasattr(layer, "activation"):
            layer.activation = None  # type: ignore[assignment]
        if getattr(layer, "lambda_max", 2) is None:
            layer.lambda_max = 2.0  # type: ignore[assignment]
    initial = model.encode(signals).repeat(len(eigenvalues), 1)
    rows, ones = torch.arange(count := len(initial)), initial.new_ones(count)
    diagonal = (1 - eigenvalues).repeat_interleave(len(signals))
    operator = Propagation(Adjacency.from_edges(rows, rows, diagonal, count, count), ones, ones)
    graphs, weights = [operator] * model.num_steps, [None] * model.num_steps
    logits, of_biases = (
        model.decode(model.steps(0, graphs, each, each, weights)) for each in (initial, 0 * initial)
    )
    return (logits - of_biases).view(len(eigenvalues), -1)
