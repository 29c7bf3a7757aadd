"""PyTorch's times for what `multigpu nbody FILE --steps 1 --out ...` does. Arguments: the files.

`start` is the time to start CUDA, without that of Python and its imports. The result for a file
goes beside it, with `theirs-` before its name.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch

DT = 0.001
SOFTENING = 0.01
PAIRS_AT_ONCE = 1 << 26
HEADER = "m,x,y,z,vx,vy,vz"


def forces(bodies: torch.Tensor) -> tuple[torch.Tensor, float]:
    """The accelerations and the energy."""
    mass, position, velocity = bodies[:, 0].contiguous(), bodies[:, 1:4], bodies[:, 4:]
    accelerations, potentials = [], []
    for block in position.split(max(1, PAIRS_AT_ONCE // len(bodies))):
        inverse = torch.cdist(block, position).square_().add_(SOFTENING**2).rsqrt_()
        potentials.append(inverse @ mass)
        weight = inverse.pow_(3).mul_(mass)
        accelerations.append(weight @ position - weight.sum(1, keepdim=True) * block)
    potential = torch.cat(potentials) - mass / SOFTENING
    return torch.cat(accelerations), float(mass @ (velocity.square().sum(1) - potential)) / 2


def run(path: Path) -> None:
    is_text = path.suffix == ".csv"
    table = np.loadtxt(path, delimiter=",", skiprows=1) if is_text else np.load(path)
    bodies = torch.from_numpy(table).cuda()
    bodies[:, 4:] += forces(bodies)[0] * (DT / 2)
    bodies[:, 1:4] += bodies[:, 4:] * DT
    bodies[:, 4:] += forces(bodies)[0] * (DT / 2)
    table, out = bodies.cpu().numpy(), path.with_name(f"theirs-{path.name}")
    if is_text:
        np.savetxt(out, table, fmt="%.17g", delimiter=",", header=HEADER, comments="")
    else:
        np.save(out, table)


def main() -> None:
    start = time.perf_counter()
    forces(torch.ones(2, 7, dtype=torch.float64, device="cuda"))
    print("start", time.perf_counter() - start)
    for path in map(Path, sys.argv[1:]):
        start = time.perf_counter()
        run(path)
        print(path.name, time.perf_counter() - start)


if __name__ == "__main__":
    main()
