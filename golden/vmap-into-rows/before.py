import torch


def scatter_pair(pair: torch.Tensor):
    rows = torch.tensor([0, 2])
    out = torch.zeros(4)
    out[rows] = pair.view(2) * 2
    return out


pairs = torch.ones(3, 2, requires_grad=True)
print(scatter_pair(pairs[0]).tolist())
torch.vmap(scatter_pair)(pairs).sum().backward()
