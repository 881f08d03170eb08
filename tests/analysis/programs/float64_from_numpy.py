import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
h = model(x).relu()
h += torch.from_numpy(np.ones((4, 3)))  # fault
print(h)
nn.Linear(3, 1)(h).sum().backward()
