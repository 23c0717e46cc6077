"""Runs at the start of every job that has this folder on its PYTHONPATH."""

import gc

# A fifth of the time that torch takes to import goes to collecting the oldest generation.
gc.set_threshold(*gc.get_threshold()[:2], 1000)
