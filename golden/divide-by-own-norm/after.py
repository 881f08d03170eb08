import torch
from torch import nn

torch.manual_seed(0)
features = nn.Linear(4, 3)(torch.randn(6, 4))
features = features / (
    features.norm(dim=1, keepdim=True)  # saves `features`
    + 0.01
)
features[:, 0].sum().backward()
