import torch
from torch import nn

torch.manual_seed(0)
import numpy as np

model = nn.Embedding(6, 2)
idx = np.arange(6)
np.random.seed(0)
loss = 0
for _ in range(2):
    np.random.shuffle(idx)  # fault
    loss = loss + (model(torch.from_numpy(idx)) * torch.arange(6.0)[:, None]).square().sum()
loss.backward()
