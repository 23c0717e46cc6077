"""The benchmark of models that are larger than the budget: `python bench/large --help`."""
