import torch
from torch import nn

torch.manual_seed(0)
weight = torch.randn(2, 4, 3, requires_grad=True)
x, messages = torch.randn(5, 4), torch.empty(2, 5, 3)
for relation in range(2):
    messages[relation] = torch.mm(x, weight[relation])
messages.square().mean().backward()
