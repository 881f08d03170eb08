import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 1)
inp = torch.empty(2, 3)
label = torch.empty(2, 1)
inp.copy_(torch.randn(2, 3))
label.fill_(1)
a = F.binary_cross_entropy(model(inp).sigmoid(), label)
inp.resize_(2, 3).copy_(torch.randn(2, 3))  # fault
label.fill_(0)  # fault
b = F.binary_cross_entropy(model(inp).sigmoid(), label)
(a + b).backward()
