"""Python runs this first in each job of support.runner, which puts this folder in PYTHONPATH."""

import gc

# Full collections take a tenth of the time that torch needs to import, and find next to nothing.
gc.set_threshold(*gc.get_threshold()[:2], 1000)
