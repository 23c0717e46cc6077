"""The benchmark of checkpoints: `python bench/checkpoints --help`."""
