"""The `stream` section of scheduler.rs in PyTorch: pageable blocks up, 2x + 1, and down."""

import os
import time

import torch

BLOCK = (64 << 20) // 4


def stream(source: torch.Tensor, target: torch.Tensor) -> float:
    """Passes `source` through the GPU into `target`, and gives the seconds that it took."""
    one = torch.ones((), device="cuda")
    start = time.perf_counter()
    for block, place in zip(source.split(BLOCK), target.split(BLOCK), strict=True):
        place.copy_(torch.add(one, block.to("cuda"), alpha=2))
    torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    gib = int(os.environ.get("STREAM_GIB", "16"))
    source = torch.rand(BLOCK).repeat((gib << 30) // 4 // BLOCK)
    target = torch.full_like(source, -1.0)
    stream(source[:BLOCK], target[:BLOCK])
    seconds = stream(source, target)
    if not torch.equal(target[-BLOCK:], 2 * source[-BLOCK:] + 1):
        raise SystemExit("wrong output")
    rate = source.nbytes / 1e9 / seconds
    print(f"{gib} GiB with PyTorch on {torch.cuda.get_device_name()}: {rate:.1f} GB/s each way")


if __name__ == "__main__":
    main()
