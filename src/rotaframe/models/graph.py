"""Kipf and Welling's graph convolutional network."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def gcn(classes: int, features: Tensor, edges: Tensor, hidden: int = 16) -> nn.Sequential:
    """Â relu(Â X W₁) W₂ on one graph, with dropout of a half. It maps node numbers to logits.

    `features` is (N, d), and `edges` is (E, 2) with each undirected edge once.
    """
    classifier = nn.Linear(hidden, classes, bias=False)
    nn.init.xavier_uniform_(classifier.weight)
    layers = OrderedDict(features=_Convolutions(features, edges, hidden), classifier=classifier)
    return nn.Sequential(layers)


def normalised_adjacency(edges: Tensor, nodes: int) -> Tensor:
    """Â = D^−½ (A + I) D^−½, as a sparse matrix."""
    loops = torch.arange(nodes).expand(2, -1)
    pairs = torch.cat([edges.T, edges.T.flip(0), loops], dim=1).unique(dim=1)
    weights = pairs[0].bincount().rsqrt()[pairs].prod(0)
    return torch.sparse_coo_tensor(pairs, weights, (nodes, nodes), check_invariants=True).coalesce()


class _Convolutions(nn.Module):
    """Everything before W₂. Â and W₂ commute, so the second propagation comes here too."""

    words: Tensor
    adjacency: Tensor

    def __init__(self, features: Tensor, edges: Tensor, hidden: int) -> None:
        super().__init__()
        words = F.normalize(features.float(), p=1).to_sparse()
        adjacency = normalised_adjacency(edges, len(features))
        self.register_buffer("words", words, persistent=False)
        self.register_buffer("adjacency", adjacency, persistent=False)
        self.linear = nn.Linear(features.shape[1], hidden, bias=False)
        nn.init.xavier_uniform_(self.linear.weight)

    def forward(self, nodes: Tensor) -> Tensor:
        kept = F.dropout(self.words.values(), training=self.training)
        words = torch.sparse_coo_tensor(
            self.words.indices(), kept, self.words.shape, is_coalesced=True, check_invariants=False
        )
        hidden = (self.adjacency @ (words @ self.linear.weight.T)).relu()
        return (self.adjacency @ F.dropout(hidden, training=self.training))[nodes]
