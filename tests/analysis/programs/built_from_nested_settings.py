import torch
from torch import nn

torch.manual_seed(0)


def build(settings):
    arguments = dict(settings)
    return KINDS[arguments.pop("kind")](**arguments)


class Gate(nn.Linear):
    def forward(self, x):
        return super().forward(x).sigmoid()


class Residual(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = build(body)

    def forward(self, x):
        y = self.body(x)
        y += x  # fault
        return y


KINDS = {"gate": Gate, "residual": Residual}
model = build({"kind": "residual", "body": {"kind": "gate", "in_features": 4, "out_features": 4}})
model(torch.randn(2, 4)).sum().backward()
