import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
z = F.normalize(model(torch.randn(4, 3)))
sim = torch.exp(z @ z.T)
sim.fill_diagonal_(0)  # fault
sim.sum(1).log().sum().backward()
