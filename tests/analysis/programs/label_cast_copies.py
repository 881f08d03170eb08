import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
t = torch.tensor([0.0, 1, 2, 1])
l = F.cross_entropy(model(x), t.long())
t[0] = 2
l.backward()
