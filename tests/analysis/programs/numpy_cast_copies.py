import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
s = np.zeros(3)
l = 0
for i in range(3):
    l = l + model(torch.from_numpy(s).float()).sum()
    s[i] = 1
l.backward()
