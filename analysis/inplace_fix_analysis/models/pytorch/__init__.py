"""Models of PyTorch: ops, views, writes, autograd, modules and optimizers."""
