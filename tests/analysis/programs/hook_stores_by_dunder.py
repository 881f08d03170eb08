import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True), nn.Linear(3, 1))
seen = {}
model[0].register_forward_hook(lambda module, given, out: seen.__setitem__("first", out))
(model(torch.randn(4, 3)).sum() + seen["first"].abs().sum()).backward()
