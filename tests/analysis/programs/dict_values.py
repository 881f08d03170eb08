import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
feats = {"a": model(torch.randn(2, 3)).relu(), "b": model(torch.randn(2, 3)).relu()}
for k in feats:
    feats[k] /= 2  # fault
sum(v.sum() for v in feats.values()).backward()
