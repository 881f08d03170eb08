import torch
from torch import nn

torch.manual_seed(0)


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)

    @property
    def act(self):
        return torch.tanh

    def forward(self, x):
        return self.act(self.fc(x))


class Kid(Base):
    def forward(self, x):
        y = super().forward(x)
        y *= 2  # fault
        return y


model = Kid()
model(torch.randn(2, 3)).sum().backward()
