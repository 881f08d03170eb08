import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.randn(4, 3)


class A(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)

    def forward(self, x):
        return F.dropout(self.fc(x).relu(), 0.5, self.training, inplace=self.training)  # fault


model = A()
model.train(True)
model(x).sum().backward()
