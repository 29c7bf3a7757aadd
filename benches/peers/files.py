"""NumPy's times to read and write tables of bodies. Arguments: `.csv` and `.npy` files."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np


def report(name: str, work: Callable[[], object]) -> None:
    """Prints the median of as many runs as fit in a fifth of a second."""
    seconds: list[float] = []
    while sum(seconds) < 0.2:
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    print(name, statistics.median(seconds))


def replace(path: Path, write: Callable[..., None], table: object) -> None:
    """Writes as safely as multigpu does: to the disk, and then into its place."""
    temporary = path.with_suffix(".new")
    with temporary.open("wb") as file:
        write(file, table)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        read: Callable[[Path], object] = np.load
        write: Callable[..., None] = np.save
        if path.suffix == ".csv":
            read = partial(np.loadtxt, delimiter=",", skiprows=1)
            write = partial(np.savetxt, fmt="%.17g", delimiter=",")
        report(f"read {path.name}", partial(read, path))
        report(f"write {path.name}", partial(replace, path, write, read(path)))


if __name__ == "__main__":
    main()
