"""Times PyTorch on the work of tools/bench/llama_benchmark.cc, and prints the seconds as JSON.

    torch_llama_timings.py cuda|cpu

Weights are random. Attention alone is held to cuDNN's kernel. Training is eager, with f32 weights
under bf16 autocast, PyTorch's own choice of attention and fused AdamW. On a CPU all sizes are tiny,
which only shows that the script works.
"""

import ctypes
import json
import sys

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_timings import best

HEADS, KV_HEADS = 32, 8


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Causal attention on tensors of [batch, tokens, heads, dim]."""
    parts = (x.transpose(1, 2) for x in (query, key, value))
    return F.scaled_dot_product_attention(*parts, is_causal=True, enable_gqa=True).transpose(1, 2)


class Block(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        narrow = width // HEADS * KV_HEADS
        self.norm1, self.norm2 = nn.RMSNorm(width), nn.RMSNorm(width)
        self.query, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(width, narrow, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def rotate(part: Tensor) -> Tensor:
            low, high = part.chunk(2, -1)
            return part * cos + torch.cat((-high, low), -1) * sin

        normed = self.norm1(x)
        query, key, value = (
            layer(normed).unflatten(-1, (-1, cos.shape[-1]))
            for layer in (self.query, self.key, self.value)
        )
        x = x + self.out(attend(rotate(query), rotate(key), value).flatten(2))
        normed = self.norm2(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


def time_attention(device: str, tokens: int) -> tuple[float, float]:
    query, key, value = (
        torch.randn(1, tokens, heads, 128, dtype=torch.bfloat16, device=device, requires_grad=True)
        for heads in (HEADS, KV_HEADS, KV_HEADS)
    )

    def both() -> None:
        torch.autograd.grad(attend(query, key, value), (query, key, value), query.detach())

    kernel = SDPBackend.CUDNN_ATTENTION if device == "cuda" else SDPBackend.FLASH_ATTENTION
    with sdpa_kernel(kernel):
        return best(lambda: attend(query, key, value), 10, 3), best(both, 10, 3)


def time_training(device: str, rows: int, tokens: int, shrink: int) -> float:
    """Seconds for a step of Llama 3.2 1B."""
    width, vocabulary = 2048 // shrink, 128256 // shrink
    with torch.device(device):
        table, norm = nn.Embedding(vocabulary, width), nn.RMSNorm(width)
        blocks = nn.ModuleList(Block(width, 4 * width) for _ in range(16 if shrink == 1 else 1))
        ids = torch.randint(vocabulary, (rows, tokens + 1))
        angles = torch.rand(tokens, 1, width // HEADS)
    nn.init.normal_(table.weight, std=0.02)
    cos, sin = angles.cos().bfloat16(), angles.sin().bfloat16()
    parameters = nn.ModuleList([table, norm, blocks]).parameters()
    optimizer = torch.optim.AdamW(parameters, lr=1e-4, fused=True)

    def step() -> None:
        with torch.autocast(device, torch.bfloat16):
            x = table(ids[:, :-1])
            for block in blocks:
                x = block(x, cos, sin)
            logits = F.linear(norm(x), table.weight)
            loss = F.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return best(step, 2, 3)


def peak_bandwidth() -> float:
    """The first GPU's bytes a second, from its memory's clock and width."""
    driver = ctypes.CDLL("libcuda.so.1")
    kilohertz, bits = ctypes.c_int(), ctypes.c_int()
    for value, attribute in (kilohertz, 36), (bits, 37):
        if driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0) != 0:
            sys.exit("the driver does not give the memory's clock and width")
    return 2 * 1e3 * kilohertz.value * bits.value / 8


def main() -> None:
    device = sys.argv[1]
    shrink = 1 if device == "cuda" else 32
    seconds = {}
    for tokens in 2048, 8192:
        forward, both = time_attention(device, tokens // shrink)
        seconds[f"attention_{tokens}"], seconds[f"attention_and_backward_{tokens}"] = forward, both
        seconds[f"train_{tokens}"] = time_training(device, 8192 // tokens, tokens // shrink, shrink)
    if device == "cuda":
        seconds["byte"] = 1 / peak_bandwidth()
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
