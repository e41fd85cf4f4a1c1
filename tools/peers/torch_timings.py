"""Times PyTorch on the work that compare_speed.py reports, and prints the seconds as JSON.

    torch_timings.py cpu|cuda

DTensor, FSDP2 and pipelining run as two processes of one thread each, over gloo or NCCL. Plain PyTorch then runs as one
process with two threads. Nothing is timed under `with torch.device`, which slows every op.
Inference runs in no_grad with a preallocated key/value cache, attention is the fused kernel, AdamW
is the fused one, and weights are random: speed does not depend on them.
"""

import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import (
    PipelineStage,
    Schedule1F1B,
    ScheduleZBVZeroBubble,
)
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.experimental import implicit_replication
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    loss_parallel,
    parallelize_module,
)

WIDTH, HEAD, LAYERS, VOCABULARY, CONTEXT = 768, 64, 12, 50257, 1024
BATCH, SEQUENCE = 4, 64


def best(work: Callable[[], object], repeats: int = 1, rounds: int = 5) -> float:
    """Seconds for one call: the best of several rounds, after a warm-up."""
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / repeats)
    return min(times[1:])


class Block(nn.Module):
    """A GPT-2 block. On one device query, key and value are one product."""

    def __init__(self, fused: bool) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        sizes = [3 * WIDTH] if fused else [WIDTH] * 3
        self.qkv = nn.ModuleList(nn.Linear(WIDTH, size) for size in sizes)
        self.out = nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.cache: Tensor | None = None

    def forward(self, x: Tensor, position: int | None) -> Tensor:
        normed = self.norm1(x)
        parts = [layer(normed) for layer in self.qkv]
        if len(parts) == 1:
            parts = list(parts[0].chunk(3, -1))
        q, k, v = (part.unflatten(-1, (-1, HEAD)).transpose(1, 2) for part in parts)
        if position is not None:
            if self.cache is None:
                self.cache = k.new_zeros(2, 1, k.shape[1], CONTEXT, HEAD)
            self.cache[0, :, :, position] = k[:, :, 0]
            self.cache[1, :, :, position] = v[:, :, 0]
            k, v = self.cache[:, :, :, : position + 1]
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=position is None)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class Gpt2(nn.Module):
    def __init__(self, mesh: DeviceMesh | None) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.blocks = nn.ModuleList(Block(fused=mesh is None) for _ in range(LAYERS))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)
        if mesh is not None:
            plan = {
                "tokens": RowwiseParallel(input_layouts=Replicate()),
                "blocks.*.qkv.*": ColwiseParallel(),
                "blocks.*.out": RowwiseParallel(),
                "blocks.*.up": ColwiseParallel(),
                "blocks.*.down": RowwiseParallel(),
                "head": ColwiseParallel(use_local_output=False),
            }
            parallelize_module(self, mesh, plan)
        self.head.weight = self.tokens.weight

    def forward(self, ids: Tensor, position: int | None = None) -> Tensor:
        first = position or 0
        x = self.tokens(ids) + self.positions.weight[first : first + ids.shape[1]]
        for block in self.blocks:
            x = block(x, position)
        return self.head(self.norm(x))


def time_gpt2(device: str, mesh: DeviceMesh | None) -> tuple[float, float]:
    """Seconds for a decoded token, and for a training step."""
    torch.manual_seed(0)
    with torch.device(device):
        model = Gpt2(mesh)
    positions = itertools.count()
    token = torch.zeros(1, 1, dtype=torch.long, device=device)

    def decode() -> None:
        logits = model(token, next(positions))
        token.copy_((logits.full_tensor() if isinstance(logits, DTensor) else logits).argmax(-1))

    with torch.no_grad():
        decode_seconds = best(decode, repeats=10)

    # A fused step or norm cannot mix DTensors with plain tensors.
    groups = [
        [p for p in model.parameters() if isinstance(p, DTensor) == kind] for kind in (False, True)
    ]
    optimizer = torch.optim.AdamW([{"params": g} for g in groups if g], lr=1e-4, fused=True)
    ids = torch.randint(VOCABULARY, (BATCH, SEQUENCE), device=device)

    def step() -> None:
        optimizer.zero_grad()
        logits = model(ids).flatten(0, 1)
        if mesh is None:
            F.cross_entropy(logits, ids.flatten()).backward()
        else:
            with loss_parallel():
                F.cross_entropy(logits, ids.flatten()).backward()
        with implicit_replication():
            optimizer.step()

    return decode_seconds, best(step, rounds=4)


def token_loss(logits: Tensor, ids: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), ids.flatten())


def time_fsdp(mesh: DeviceMesh) -> float:
    """Seconds for a training step, with each rank's half of the rows."""
    model = Gpt2(None)
    for module in [*model.blocks, model]:
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    ids = torch.randint(VOCABULARY, (BATCH // mesh.size(), SEQUENCE))

    def step() -> None:
        optimizer.zero_grad()
        token_loss(model(ids), ids).backward()
        optimizer.step()

    return best(step, rounds=4)


class Stage(nn.Module):
    """Some of GPT-2's layers, where the embedding is layer -1 and the head is layer LAYERS."""

    def __init__(self, model: Gpt2, first: int, end: int) -> None:
        super().__init__()
        self.embeddings = nn.ModuleList([model.tokens, model.positions] if first < 0 else [])
        self.blocks = model.blocks[max(first, 0) : end]
        self.head = nn.Sequential(*([model.norm, model.head] if end > LAYERS else []))

    def forward(self, x: Tensor) -> Tensor:
        if self.embeddings:
            x = self.embeddings[0](x) + self.embeddings[1](torch.arange(x.shape[1]))
        for block in self.blocks:
            x = block(x, None)
        return self.head(x)


def time_pipeline(rank: int, v_shaped: bool) -> float:
    """Seconds for a training step of one row a microbatch. The head weighs about five blocks."""
    model = Gpt2(None)
    cuts = [-1, 4, 8, 12, LAYERS + 1] if v_shaped else [-1, 9, LAYERS + 1]
    numbers = [rank, 3 - rank] if v_shaped else [rank]
    parts = nn.ModuleList(Stage(model, cuts[i], cuts[i + 1]) for i in numbers)
    cpu = torch.device("cpu")
    stages = [PipelineStage(p, i, len(cuts) - 1, cpu) for p, i in zip(parts, numbers, strict=True)]
    schedule = (
        ScheduleZBVZeroBubble(stages, BATCH, token_loss)
        if v_shaped
        else Schedule1F1B(stages[0], BATCH, token_loss)
    )
    optimizer = torch.optim.AdamW(parts.parameters(), lr=1e-4, fused=True)
    ids = torch.randint(VOCABULARY, (BATCH, SEQUENCE))

    def step() -> None:
        optimizer.zero_grad()
        schedule.step(*([ids] if rank == 0 else []), target=ids, return_outputs=False)
        if not v_shaped:
            dist.all_reduce(model.tokens.weight.grad)  # Both ranks have a copy of the tied table.
        optimizer.step()
        dist.barrier()

    return best(step, rounds=4)


def time_dtensor(mesh: DeviceMesh) -> dict[str, float]:
    def sharded(*shape: int) -> DTensor:
        return distribute_tensor(torch.randn(shape), mesh, [Shard(0)])

    a, b = sharded(8, 8), sharded(8, 8)
    whole = distribute_tensor(torch.randn(8, 8), mesh, [Replicate()])
    unseen = iter([sharded(rows, 8) for rows in range(10, 220)])
    parameters = [nn.Parameter(sharded(64, 64)) for _ in range(148)]
    for parameter in parameters:
        parameter.grad = sharded(64, 64)
    seconds = {}
    # These need no other rank, so the others stay idle, as they do for weft.
    if mesh.get_rank() == 0:
        seconds["add"] = best(lambda: a + b, repeats=500, rounds=40)
        seconds["matmul"] = best(lambda: a @ whole, repeats=500, rounds=40)
        seconds["miss"] = best(lambda: next(unseen) @ whole, repeats=5, rounds=40)
        seconds["adam"] = best(torch.optim.Adam(parameters, fused=True).step, repeats=3, rounds=40)
    dist.barrier()
    if mesh.device_type == "cpu":
        large = sharded(4096, 4096)
        # Reading an element waits for the collective.
        seconds["reshard"] = best(
            lambda: large.redistribute(mesh, [Shard(1)]).to_local()[0, 0].item()
        )
    return seconds


def run_rank(rank: int, device: str, ranks: int, folder: str) -> None:
    torch.set_num_threads(1)
    if device == "cuda":
        torch.cuda.set_device(rank)
    dist.init_process_group(
        "nccl" if device == "cuda" else "gloo",
        f"file://{folder}/store",
        rank=rank,
        world_size=ranks,
    )
    mesh = init_device_mesh(device, (ranks,))
    seconds = time_dtensor(mesh)
    if device == "cpu":
        seconds["decode_tp"], seconds["train_tp"] = time_gpt2(device, mesh)
        seconds["train_fsdp"] = time_fsdp(mesh)
        seconds["train_1f1b"] = time_pipeline(rank, v_shaped=False)
        seconds["train_zbv"] = time_pipeline(rank, v_shaped=True)
    if rank == 0:
        with open(f"{folder}/seconds.json", "w") as file:
            json.dump(seconds, file)
    dist.destroy_process_group()


def time_limits() -> dict[str, float]:
    """What bounds GPT-2: reading its weights once, and a training step's products alone."""
    shapes = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    weights = [torch.ones(shape) for shape in shapes * LAYERS + [(WIDTH, VOCABULARY)]]
    flat = torch.ones(sum(weight.numel() for weight in weights))
    rows = {size: torch.ones(BATCH * SEQUENCE, size) for w in weights for size in w.shape}
    grads = {weight.shape: torch.empty_like(weight) for weight in weights}
    outputs = {size: torch.empty_like(tensor) for size, tensor in rows.items()}

    def products() -> None:
        for weight in weights:
            inputs, width = weight.shape
            torch.mm(rows[inputs], weight, out=outputs[width])
            torch.mm(rows[width], weight.T, out=outputs[inputs])
            torch.mm(rows[inputs].T, rows[width], out=grads[weight.shape])

    return {"read_weights": best(flat.sum, rounds=10), "products": best(products, rounds=3)}


def main() -> None:
    device = sys.argv[1]
    ranks = min(2, torch.cuda.device_count()) if device == "cuda" else 2
    if ranks == 0:
        sys.exit(f"not measured: PyTorch {torch.__version__} sees no GPU; set WEFT_PEER_PYTHON")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (device, ranks, folder), nprocs=ranks)
        with open(f"{folder}/seconds.json") as file:
            seconds = json.load(file)
    torch.set_num_threads(2)
    if device == "cpu":
        seconds["decode"], seconds["train"] = time_gpt2(device, None)
        seconds |= time_limits()
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
