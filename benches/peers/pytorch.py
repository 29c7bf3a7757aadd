"""PyTorch's times for the sections `transfer`, `stream` and `operations`.

Arguments: the GiB to stream, and the lengths for the operations. Its "devices" are tensors on one
GPU, and a staged copy goes through `.cpu()`.
"""

import math
import statistics
import sys
import time
from collections.abc import Callable

import torch

DEVICES = 4
ROW = 37
BLOCK = (64 << 20) // 4


def report(name: str, work: Callable[[], object], warms_up: bool = True) -> None:
    """Prints the median of up to 25 runs, and of fewer if they are long."""
    if warms_up:
        work()
    seconds: list[float] = []
    while len(seconds) < 25 and sum(seconds) < 0.1:
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    print(name, statistics.median(seconds))


def transfer() -> None:
    host = torch.ones(1 << 30, dtype=torch.uint8)
    card = torch.empty_like(host, device="cuda")
    report("1 GiB up", lambda: card.copy_(host))
    report("1 GiB down", lambda: host.copy_(card))
    report("1 GiB to a new vector", card.cpu)


def stream(gib: int) -> None:
    source = torch.rand(BLOCK).repeat((gib << 30) // 4 // BLOCK)
    target, one = torch.full_like(source, -1.0), torch.ones((), device="cuda")

    def run(count: int) -> None:
        for block, place in zip(source.split(BLOCK)[:count], target.split(BLOCK), strict=False):
            place.copy_(torch.add(one, block.to("cuda"), alpha=2))

    run(1)
    report("stream", lambda: run(len(source)), warms_up=False)
    if not torch.equal(target[-BLOCK:], 2 * source[-BLOCK:] + 1):
        raise SystemExit("wrong output")


def on_arrays(length: int, devices: int) -> None:
    """Operations on one array, which has a shard on each device."""
    host = torch.randint(0, 1 << 30, (length,), dtype=torch.int32, device="cuda").cpu()
    parts = host.tensor_split(devices)
    shards = [part.cuda() for part in parts]
    pairs = list(zip(shards, parts, strict=True))
    edges = torch.arange(0, 1 << 30, 1 << 24, dtype=torch.int32, device="cuda")

    def prefix_sum() -> None:
        before = None
        for shard in shards:
            sums = shard.cumsum(0, dtype=torch.int32)
            before = (sums if before is None else sums.add_(before))[-1:].sum()

    def whole() -> torch.Tensor:
        return torch.cat(shards) if devices > 1 else shards[0]

    def recut(array: torch.Tensor, ends: list[int]) -> object:
        return [it.clone() for it in array.tensor_split(ends)] if devices > 1 else array

    def locate() -> object:
        wanted = values.cuda()
        sides = [
            sum(torch.searchsorted(it, wanted, right=right) for it in ordered)
            for right in (False, True)
        ]
        return torch.stack(sides).cpu()

    def halo() -> None:
        for at, (before, after) in enumerate(ghosts):
            before.copy_(shards[at - 1][-width:])
            after.copy_(shards[(at + 1) % devices][:width])

    def append_output() -> object:
        made = [int(count) for count in counts]
        for count in cleared:
            count.zero_()
        return [torch.cat([it, it[:count]]) for it, count in zip(shards, made, strict=True)]

    width = math.isqrt(length) // 4
    ghosts = [(shard[:width].clone(), shard[:width].clone()) for shard in shards]
    counts = [torch.tensor(len(shard) // 100 + 1, device="cuda") for shard in shards]
    cleared = [count.clone() for count in counts]
    row = min(ROW, len(shards[0]) // 2)
    rows = shards[0][: len(shards[0]) // (2 * row) * 2 * row].view(-1, 2 * row)[:, :row]
    packed, ordered = rows.clone(), whole().sort().values.tensor_split(devices)
    values, more = host[:1000], host[: length // 100 + 1]
    owners = [(shard >> 20) % devices for shard in shards]
    even = [(length + len(more)) * it // devices for it in range(1, devices)]
    uneven = [length * it * (it + 1) // (devices * (devices + 1)) for it in range(1, devices)]

    operations: dict[str, Callable[[], object]] = {
        "zeros": lambda: [torch.zeros_like(shard) for shard in shards],
        "upload": lambda: [shard.copy_(part) for shard, part in pairs],
        "download": lambda: [part.copy_(shard) for shard, part in pairs],
        "sum": lambda: int(sum(shard.sum(dtype=torch.int32) for shard in shards)),
        "dot": lambda: float(sum(it.view(torch.float32) @ it.view(torch.float32) for it in shards)),
        "prefix sum": prefix_sum,
        "histogram": lambda: [
            torch.bucketize(it, edges, right=True).bincount(minlength=65).cpu() for it in shards
        ],
        "halo": halo,
        "resize": lambda: torch.nn.functional.pad(shards[0], (0, len(shards[0]) // 2)),
        "move to the host": shards[0].cpu,
        "copy rows": lambda: packed.copy_(rows),
        "sort": lambda: whole().sort(stable=True),
        "sort shards": lambda: [shard.sort(stable=True) for shard in shards],
        "locate": locate,
        "migrate": lambda: [torch.cat([it[it == to] for it in owners]) for to in range(devices)],
        "rebalance": lambda: recut(whole(), uneven),
        "append": lambda: recut(torch.cat([*shards, more.cuda()]), even),
        "append output": append_output,
    }
    for name, work in operations.items():
        report(f"{name} {length} {devices}", work)


def between_devices(length: int, staged: bool) -> None:
    """Collectives on a part of this length on each device."""
    parts, wholes = (
        [torch.ones(size, dtype=torch.int32, device="cuda") for _ in range(DEVICES)]
        for size in (length, DEVICES * length)
    )
    outputs = [whole[:length] for whole in wholes]
    everyone = range(DEVICES)

    def copy(source: torch.Tensor, target: torch.Tensor, crosses: bool = True) -> torch.Tensor:
        return target.copy_(source.cpu() if staged and crosses else source)

    def scatter(source: torch.Tensor) -> None:
        for to, piece in enumerate(source.tensor_split(DEVICES)):
            copy(piece, wholes[to][: len(piece)], to != 0)

    def gather(to: int) -> None:
        for source, place in enumerate(wholes[to].split(length)):
            copy(parts[source], place, source != to)

    def all_to_all() -> None:
        pieces = [part.tensor_split(DEVICES) for part in parts]
        for to in everyone:
            size = len(pieces[0][to])
            for source in everyone:
                copy(pieces[source][to], wholes[to][source * size :][:size], source != to)

    def reduce(total: torch.Tensor) -> torch.Tensor:
        total.copy_(parts[0])
        for part in parts[1:]:
            total.add_(part.cpu().cuda() if staged else part)
        return total

    def all_reduce() -> None:
        reduce(outputs[0])
        for output in outputs[1:]:
            copy(outputs[0], output)

    operations: dict[str, Callable[[], object]] = {
        "copy": lambda: copy(parts[0], outputs[1]),
        "broadcast": lambda: [copy(parts[0], outputs[to], to != 0) for to in everyone],
        "shift": lambda: [copy(parts[to - 1], outputs[to]) for to in everyone],
        "scatter": lambda: scatter(parts[0]),
        "gather": lambda: gather(0),
        "all-gather": lambda: list(map(gather, everyone)),
        "all-to-all": all_to_all,
        "reduce": lambda: reduce(outputs[0]),
        "reduce-scatter": lambda: scatter(reduce(wholes[0][length:][:length])),
        "all-reduce": all_reduce,
    }
    for name, work in operations.items():
        report(f"{name} {length} {'staged' if staged else 'direct'}", work)


def main() -> None:
    transfer()
    stream(int(sys.argv[1]))
    for length in map(int, sys.argv[2:]):
        for devices in (1, DEVICES):
            on_arrays(length, devices)
        for staged in (False, True):
            between_devices(max(1, length // DEVICES**2), staged)


if __name__ == "__main__":
    main()
