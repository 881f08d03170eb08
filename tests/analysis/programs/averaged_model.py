import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
teacher = torch.optim.swa_utils.AveragedModel(model)
loss = teacher(model[0](torch.randn(4, 3))).sum()
teacher.update_parameters(model)  # fault
loss.backward()
