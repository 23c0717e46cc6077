"""Records a trace of each job of the corpus that the folder lacks, with no limit on memory."""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tierline.demo.jobs import JobError, prepare, run_stock, under_tierline

sys.path.insert(0, str(Path(__file__).parents[1]))
from policy import job

# Each job takes about 2 GiB.
_MOST_AT_ONCE = 4


def _record(path: Path) -> float:
    # A trace that is cut short is still read, so only a whole one gets the name.
    partial = path.with_suffix(".partial")
    command = under_tierline([sys.executable, job.__file__, path.stem], trace=partial)
    # On one thread, whose times suffer far less from the other jobs than a team's would.
    seconds = run_stock(["env", "OMP_NUM_THREADS=1", *command]).seconds
    partial.replace(path)
    return seconds


def record(folder: Path) -> list[Path]:
    """Returns all of the corpus's traces, those of dynamic jobs first."""
    folder.mkdir(parents=True, exist_ok=True)
    traces = [folder / f"{name}.trace" for name in job.DYNAMIC | job.STATIC]
    if missing := [path for path in traces if not path.exists()]:
        prepare()
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE)) as pool:
            for done, seconds in enumerate(pool.map(_record, missing)):
                progress = f"{done + 1} of {len(missing)}: {missing[done].stem}"
                print(f"recorded {progress} in {seconds:.0f} s", file=sys.stderr)
    return traces


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    try:
        record(parser.parse_args().folder)
    except (JobError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
