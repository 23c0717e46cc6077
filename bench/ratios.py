"""Speed ratios from paired runs, with confidence intervals."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# Student's t for a two-sided 95% interval, by degrees of freedom.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306, 9: 2.262}
_T |= {10: 2.228, 12: 2.179, 15: 2.131, 20: 2.086, 30: 2.042, 60: 2.0}


@dataclass(frozen=True)
class Ratio:
    """A geometric mean and its 95% interval, which a single pair does not have."""

    mean: float
    interval: tuple[float, float] | None

    @staticmethod
    def of(samples: Sequence[float]) -> "Ratio":
        logs = [math.log(sample) for sample in samples]
        centre = statistics.fmean(logs)
        if len(logs) < 2:
            return Ratio(math.exp(centre), None)
        t = _T[max(freedom for freedom in _T if freedom < len(logs))]
        margin = t * statistics.stdev(logs) / math.sqrt(len(logs))
        return Ratio(math.exp(centre), (math.exp(centre - margin), math.exp(centre + margin)))

    def could_be(self, value: float) -> bool:
        """Whether the runs are too few or too noisy to tell this ratio from `value`."""
        return self.interval is None or self.interval[0] <= value <= self.interval[1]

    def __str__(self) -> str:
        if self.interval is None:
            return f"{self.mean:.2f}x"
        return f"{self.mean:.2f}x ({self.interval[0]:.2f} to {self.interval[1]:.2f})"
