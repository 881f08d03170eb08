import torch
from torch import nn

torch.manual_seed(0)

def hard_example_loss(logits, labels):
    labels = labels.clone()
    labels[logits.softmax(1).amax(1) > 0.45] = -100
    return nn.functional.cross_entropy(logits, labels)


model, x, labels = nn.Linear(4, 3), torch.randn(12, 4), torch.randint(3, (12,))
for scale in (2.0, 0.5):
    hard_example_loss(model(x) * scale, labels).backward()
