import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
with torch.inference_mode():
    table = torch.zeros(2, 3)
table += 1  # fault
model(table.clone()).sum().backward()
