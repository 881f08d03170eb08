import numpy as np
import torch
from torch import nn


def augment(rng):
    x = rng.random((4, 3))
    x /= 2
    x[x > 0.4] = 0.4
    return x


torch.manual_seed(0)
model = nn.Linear(3, 1)
model(torch.from_numpy(augment(np.random.default_rng(0))).float()).sum().backward()
