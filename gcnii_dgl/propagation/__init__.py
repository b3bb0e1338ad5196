"""The operator P = D^-1/2 (A + missing self-loops) D^-1/2, which every model shares."""

from gcnii_dgl.propagation.normalise import propagation_of, propagations_of
from gcnii_dgl.propagation.operator import Propagation

__all__ = ["Propagation", "propagation_of", "propagations_of"]
