"""Python's side of checkpoints: it describes a state to the core, and builds one from the core's.

docs/checkpoints.md has the format. Importing this package does not import torch.
"""
