import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
scores = np.exp(np.arange(6.0).reshape(2, 3))
scores /= scores.sum(1, keepdims=True)
nn.Linear(3, 1)(torch.tensor(scores).float()).sum().backward()
