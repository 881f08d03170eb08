import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
x = torch.randn(4, 3)
TRAIN = True
act = nn.ReLU(inplace=TRAIN)
F.dropout(act(model(x)), 0.5, training=TRAIN).sum().backward()
