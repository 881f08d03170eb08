import torch
from torch import nn

torch.manual_seed(0)
logits = nn.Linear(4, 3)(torch.randn(6, 4))
probs = logits.softmax(1)
probs[:, 0] = 0  # saved and written, but no backward comes this way
print(probs.argmax(1).tolist())
logits.square().mean().backward()
