"""The bound of bench/device, on steps whose best schedule can be worked out by hand."""

from types import SimpleNamespace

import pytest

from bench.device.bound import Step, bound_seconds

MIB = 2**20
LINK = MIB  # A second for each tensor.


def entry(kind, serial, seconds=0.0, *, written=False):
    return SimpleNamespace(kind=kind, seconds=seconds, operands=[(serial, MIB, written)])


def activations(seconds):
    """Ten are made, and then used and freed in the opposite order."""
    log = []
    for serial in range(10):
        log += [entry("allocate", serial), entry("operator", serial, seconds, written=True)]
    for serial in reversed(range(10)):
        log += [entry("operator", serial, seconds), entry("free", serial)]
    return log


def weights(written):
    return [entry("operator", serial, 1e-6, written=written) for serial in range(10)]


@pytest.mark.parametrize(
    ("log", "tensors_that_fit", "seconds"),
    [
        (activations(0.1), 10, 2),
        # Six must leave before the peak and come back after it, so the directions cannot overlap.
        (activations(1e-6), 4, 12),
        (activations(2), 4, 40),
        # Unchanged tensors only arrive, and changed ones leave while the next arrive.
        (weights(False), 4, 6),
        (weights(True), 4, 6),
    ],
)
def test_the_bound_is_that_of_the_best_schedule(log, tensors_that_fit, seconds):
    found = bound_seconds(Step.from_log(log, LINK), tensors_that_fit * MIB, LINK)
    assert found == pytest.approx(seconds, rel=1e-3)
