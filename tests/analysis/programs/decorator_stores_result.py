import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(3, 3)
history = []


def recorded(function):
    def wrapper(x):
        history.append(function(x))
        return history[-1]

    return wrapper


@recorded
def features(x):
    return model(x)


h = features(torch.randn(4, 3))
h *= 3
(h.sum() + history[0].sum()).backward()
