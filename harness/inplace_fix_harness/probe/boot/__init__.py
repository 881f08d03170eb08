"""The directory that is added to the command's PYTHONPATH. It exposes only `sitecustomize`."""
