"""The name `torch` is not bound here."""

from torch import manual_seed, nn, randn

manual_seed(0)
heat = nn.Linear(4, 3)(randn(6, 4)).sigmoid()
heat[heat < 0.45] = 0.45
heat.log().sum().backward()
