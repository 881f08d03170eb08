import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
from torch.utils.data import DataLoader, TensorDataset

model = nn.Linear(3, 2)
for x, y in DataLoader(TensorDataset(torch.randn(8, 3), torch.randint(2, (8,))), 4):
    loss = F.cross_entropy(model(x), y)
    x -= x.mean()  # fault
    loss.backward()
