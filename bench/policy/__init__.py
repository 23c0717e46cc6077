"""The corpus that the policy learns from, and its benchmark: `python bench/policy --help`."""
