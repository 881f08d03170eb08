import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
for a, w in DataLoader([(np.ones(3, "float32"), 0.5)] * 2, batch_size=2):
    l = model(a).sigmoid()
    l *= w[:, None]  # fault
    print(l)
    l.sum().backward()
