"""Records what PyTorch's DTensor and pipeline schedules do, for the tests that compare with them.

Usage: record_layouts.py tests/data/pytorch_cases

Each file gets one seeded case on each line. No ranks are started: one process stands in for the
first rank of a process group that moves nothing.
"""

import itertools
import json
import math
import random
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from compare_schedules import torch_schedule
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._utils import _compute_local_shape_and_global_offset
from torch.distributed.tensor.debug import CommDebugMode
from torch.testing._internal.distributed.fake_pg import FakeStore

Case = dict[str, Any]
Sizes = list[int]
MESHES = [[3], [4], [2, 2], [2, 3], [3, 2, 2]]
# Each op's operands' shapes, its keys and its call.
OPS: dict[str, tuple[list[Sizes], Case, Callable[..., torch.Tensor]]] = {
    "add": ([[4, 12], [12]], {}, torch.add),
    "amax": ([[4, 12]], {"dim": 0}, torch.amax),
    "cat": ([[4, 12], [8, 12]], {"dim": 0}, lambda *both, dim: torch.cat(both, dim)),
    "exp": ([[7, 5]], {}, torch.exp),
    "matmul": ([[4, 8], [8, 12]], {}, torch.matmul),
    "mul": ([[4, 12], [4, 12]], {}, torch.mul),
    "neg": ([[7, 5]], {}, torch.neg),
    "reshape": ([[4, 8, 12]], {"to": [32, 12]}, lambda x, to: x.reshape(to)),
    "softmax": ([[4, 12]], {"dim": -1}, torch.softmax),
    "sum": ([[7, 5, 4]], {"dim": 1}, torch.sum),
    "transpose": ([[4, 7, 12]], {"dims": [0, 2]}, lambda x, dims: x.transpose(*dims)),
}


def mesh_text(mesh: Sizes) -> str:
    return ",".join(f"{name}={size}" for name, size in zip("xyz", mesh, strict=False))


def placements_text(placements: list[Placement]) -> str:
    return ",".join(
        f"S{one.dim}" if isinstance(one, Shard) else "P" if one.is_partial() else "R"
        for one in placements
    )


def draw_placements(mesh: Sizes, dims: int, *others: Placement) -> list[Placement]:
    return random.choices([*map(Shard, range(dims)), Replicate(), *others], k=len(mesh))


def draw_shape() -> Sizes:
    return random.choices([1, 2, 5, 6, 7, 12, 13], k=random.randint(1, 3))


def boxes(mesh: Sizes, shape: Sizes, placements: list[Placement]) -> list[tuple[Sizes, Sizes]]:
    """Each rank's shape and offset."""
    found = (
        _compute_local_shape_and_global_offset(shape, mesh, list(coordinate), placements)
        for coordinate in itertools.product(*map(range, mesh))
    )
    return [(list(sizes), list(offset)) for sizes, offset in found]


def layouts() -> Iterator[Case]:
    for mesh in MESHES * 8:
        shape = draw_shape()
        placements = draw_placements(mesh, len(shape))
        shards = [
            {"shape": sizes} | ({"offset": offset} if math.prod(sizes) else {})
            for sizes, offset in boxes(mesh, shape, placements)
        ]
        case = {"mesh": mesh_text(mesh), "shape": shape, "placements": placements_text(placements)}
        yield case | {"shards": shards}


def elements(sizes: Sizes, offset: Sizes) -> set[tuple[int, ...]]:
    return set(itertools.product(*(range(o, o + n) for n, o in zip(sizes, offset, strict=True))))


def redistributions() -> Iterator[Case]:
    """A rank must receive the elements of its new shard that its old one lacks."""
    for mesh in MESHES * 8:
        shape = draw_shape()
        source, target = (draw_placements(mesh, len(shape)) for _ in range(2))
        pairs = zip(boxes(mesh, shape, source), boxes(mesh, shape, target), strict=True)
        yield {
            "mesh": mesh_text(mesh),
            "shape": shape,
            "from": placements_text(source),
            "to": placements_text(target),
            "least_elements_received": sum(len(elements(*b) - elements(*a)) for a, b in pairs),
        }


def ops_without_traffic() -> Iterator[Case]:
    sizes = [2, 2]
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=math.prod(sizes))
    mesh = DeviceMesh("cpu", torch.arange(math.prod(sizes)).reshape(sizes))
    for name, (shapes, keys, call) in list(OPS.items()) * 16:
        layout = [draw_placements(sizes, len(shape), Partial()) for shape in shapes]
        operands = [
            DTensor.from_local(
                torch.ones(boxes(sizes, shape, placements)[0][0]),
                mesh,
                placements,
                shape=torch.Size(shape),
                stride=torch.empty(shape).stride(),
            )
            for shape, placements in zip(shapes, layout, strict=True)
        ]
        with CommDebugMode() as traffic:
            output = call(*operands, **keys)
        # PyTorch has strided shards, which can keep a merged dim split. In weft a shard is one box.
        is_box = all(type(one) in (Shard, Replicate, Partial) for one in output.placements)
        if traffic.get_total_counts() > 0 or not is_box:
            continue
        inputs = [
            {"shape": shape, "placements": placements_text(placements)}
            for shape, placements in zip(shapes, layout, strict=True)
        ]
        case = {"op": name, "mesh": mesh_text(sizes), "inputs": inputs}
        yield case | keys | {"output_shape": list(output.shape)}
    dist.destroy_process_group()


def makespan(table: str) -> int:
    """The table's length if a whole backward pass takes 2, any other pass 1, and transfers 0."""
    rows = [re.findall(r"(\d+)([FIWB])(\d+)", row) for row in table.splitlines()]
    queues = [[(int(stage), kind, number) for stage, kind, number in row] for row in rows]
    last = max(stage for queue in queues for stage, _, _ in queue)
    ended: dict[tuple[int, str, str], int] = {}
    clocks = [0] * len(queues)
    while any(queues):
        for rank, queue in enumerate(queues):
            if not queue:
                continue
            stage, kind, number = queue[0]
            needs = {"F": (stage - 1, "F", number), "W": (stage, "I", number)}.get(
                kind, (stage, "F", number) if stage == last else (stage + 1, "I", number)
            )
            if needs[0] >= 0 and needs not in ended:
                continue
            clocks[rank] = max(clocks[rank], ended.get(needs, 0)) + (2 if kind == "B" else 1)
            ended[stage, kind.replace("B", "I"), number] = clocks[rank]
            queue.pop(0)
    return max(clocks)


def schedules() -> Iterator[Case]:
    kinds = ["interleaved", "interleaved-zb", "zbv"]
    for kind, (ranks, microbatches) in itertools.product(kinds, [(2, 4), (3, 6), (4, 8)]):
        with tempfile.NamedTemporaryFile() as file:
            torch_schedule(kind, ranks, 2, microbatches)._dump_csv(file.name, format="compute_only")
            table = Path(file.name).read_text()
        case = {"schedule": kind, "ranks": ranks, "stages_per_rank": 2}
        yield case | {"microbatches": microbatches, "makespan": makespan(table), "csv": table}


def main() -> None:
    for name, cases in [
        ("layouts", layouts),
        ("redistribute", redistributions),
        ("no_traffic_ops", ops_without_traffic),
        ("schedules", schedules),
    ]:
        random.seed(0)
        lines = dict.fromkeys(json.dumps(case, separators=(",", ":")) + "\n" for case in cases())
        Path(sys.argv[1], f"{name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
