"""PyTorch's rate for 1 GiB of ordinary memory: the baseline of the `pageable` section."""

import statistics
import time

import torch

BYTES = 1 << 30
RUNS = 5


def gigabytes_per_second(source: torch.Tensor, target: torch.Tensor) -> float:
    """The median rate of several copies, after one that warms up."""
    seconds = []
    for _ in range(1 + RUNS):
        start = time.perf_counter()
        target.copy_(source)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return BYTES / statistics.median(seconds[1:]) / 1e9


def main() -> None:
    host = torch.ones(BYTES, dtype=torch.uint8)
    card = torch.empty_like(host, device="cuda")
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}, in GB/s")
    print(f"up    {gigabytes_per_second(host, card):5.1f}")
    print(f"down  {gigabytes_per_second(card, host):5.1f}")


if __name__ == "__main__":
    main()
