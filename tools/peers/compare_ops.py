"""Compares every op of `weft op --list`, sharded, with PyTorch on one device.

Usage: compare_ops.py PATH_TO_WEFT [SEED]

Outputs, their dtypes and gradients must agree, on values that have many ties. Fails too if an op
has no case here.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

INF = float("inf")
MESHES = {"x=2": 1, "x=3": 1, "x=2,y=2": 2, "x=3,y=2": 2}
# Their numbers are weft's own.
RANDOM_OPS = {"rand_like", "randn_like"}
BINARY_LOSS = "binary_cross_entropy_with_logits"
# PyTorch refuses a gradient for the inputs of these ops from this position on.
FIRST_CONSTANT = {BINARY_LOSS: 2, "bincount": 0, "cross_entropy": 2}


@dataclass
class Case:
    name: str
    inputs: list[Tensor]
    keys: dict[str, Any]


def case(name: str, *inputs: Tensor, **keys: Any) -> Case:
    return Case(name, list(inputs), keys)


def x(*shape: int) -> Tensor:
    return torch.randint(-4, 5, shape).double() / 2


def positive(*shape: int) -> Tensor:
    return x(*shape).abs() + 0.5


def distinct(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.float64)


def index(bound: int, *shape: int) -> Tensor:
    return torch.randint(bound, shape)


def elementwise_cases() -> Iterator[Case]:
    for name in [
        "neg",
        "abs",
        "sign",
        "exp",
        "tanh",
        "sigmoid",
        "sin",
        "cos",
        "relu",
        "gelu",
        "silu",
        "square",
        "clone",
        "floor",
        "round",
        "expm1",
        "erf",
        "softplus",
    ]:
        yield from (case(name, x(5, 3)), case(name, x().float()))
    for name in ["log", "sqrt", "rsqrt", "reciprocal", "log1p"]:
        yield from (case(name, positive(5, 3)), case(name, index(4, 5) + 1))
    for name in [
        "add",
        "sub",
        "rsub",
        "mul",
        "div",
        "maximum",
        "minimum",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
    ]:
        yield from (case(name, x(4, 1, 3), positive(5, 1)), case(name, index(3, 5), positive()))
        if not name.endswith("imum"):
            yield from (case(name, x(5, 3), other=1.5), case(name, index(3, 5).int(), other=2))
    for name in ["add_", "sub_", "mul_", "div_"]:
        yield from (case(name, x(5, 3).float(), positive(3)), case(name, x(5), other=2))
    for name in ["logical_and", "logical_or", "logical_xor"]:
        yield case(name, x(5, 3), x(3) > 0)
    for name in ("clamp", "clamp_"):
        yield from (case(name, x(9, 7), min=-1, max=0.5), case(name, x(9, 7), max=1))
        yield from (case(name, x(9, 7), x(7), x(9, 1)), case(name, x(9, 7), x(7)))
    yield from (case("clamp", x(9, 7), min=1, max=1), case("clamp", x(9, 7), min=1, max=-1))
    yield from (case("clamp_max", x(9, 7), x(7)), case("logical_not", x(5)))
    yield from (case("gelu", x(5, 3), approximate="tanh"), case("add", x(5), x(5), alpha=-2))
    yield from (case("pow", x(9, 3), exponent=power) for power in (0, 1, 2, 3))
    yield from (case("pow", positive(5), exponent=-0.5), case("rpow", x(5), base=2.5))
    yield from (case("pow", x(9, 3).abs(), index(3, 3).double()), case("zeros_like", x(5)))
    yield from (case("where", x(5, 1) > 0, x(3), x(5, 3)), case("ones_like", x(5)))
    yield case("masked_fill", x(5, 3), x(3) > 0, value=-INF)
    yield from (case("masked_fill", x(3), x(5, 1) > 0, x()), case("sign", x(5) > 0))
    yield case("masked_fill", index(9, 5), x(5) > 0, value=2.5)
    extremes = torch.tensor([-INF, -1e30, -90, -1, -1e-20, 0, 1e-20, 0.5, 25, 90, INF, torch.nan])
    for name in ["floor", "round", "expm1", "log1p", "erf", "softplus", "isnan", "isfinite"]:
        yield from (case(name, extremes), case(name, x(5, 3).abs().bfloat16()))
        if name != "softplus":
            yield case(name, index(9, 5).int())
    yield from (case("softplus", x(9, 3), beta=beta, threshold=1) for beta in (2, -0.5))
    for name in ("floor_divide", "remainder"):
        signs = index(2, 7) * 2 - 1
        yield from (case(name, x(5, 7), positive(7) * signs), case(name, x(9).half(), other=-0.75))
        yield case(name, index(19, 5, 7).int() - 9, (index(4, 7) + 1) * signs)
        yield from (case(name, index(19, 9) - 9, other=divisor) for divisor in (-4, 2.5))
        yield case(name, extremes[:, None], torch.tensor([-INF, -3, 0, 0.1, INF]))
    yield from (case("full_like", x(5), fill_value=3), case("fill_", x(5), value=3))
    yield from (case("to", x(5), dtype=dtype) for dtype in (torch.int32, torch.bfloat16))
    yield from (case("copy_", x(5, 3), x(3)), case("arange", x(7), start=1, end=4.5, step=0.5))


def reduction_cases() -> Iterator[Case]:
    for name in ["sum", "mean", "amax", "amin", "any", "all", "var", "logsumexp"]:
        yield case(name, x(5, 4, 3), dim=[0, -1], keepdim=True)
        yield from (case(name, x(7, 1), dim=0), case(name, x(0, 3), dim=1), case(name, x(), dim=0))
    yield from (
        case(name, x(5, 4))
        for name in ["sum", "mean", "amax", "var", "max", "min", "argmax", "argmin"]
    )
    yield from (
        case(name, x(3, 0), dim=1) for name in ["sum", "mean", "any", "all", "logsumexp", "norm"]
    )
    yield from (case("sum", x(5, 3) > 0), case("var", x(5, 3), dim=0, correction=0))
    for p in (2, 1, 3, 0.5, 0, -1, INF, -INF):
        yield case("norm", torch.cat([x(5, 4), positive(1, 4), torch.zeros(1, 4)]), p=p, dim=1)
    for name in ["argmax", "argmin", "max", "min"]:
        yield from (case(name, x(7, 5), dim=0), case(name, x(7, 5), dim=-1, keepdim=True))
    yield from (case("max", x(5, 3), x(3)), case("argmax", x(5, 3), keepdim=True))
    yield from (case("cumsum", x(7, 3), dim=0), case("cumsum", index(3, 7).int(), dim=-1))
    for name in ("prod", "cumprod"):
        yield from (case(name, x(7, 9), dim=0), case(name, distinct(3, 11).float(), dim=-1))
        yield from (case(name, index(5, 7, 3).int() - 2, dim=0), case(name, x(), dim=0))
        yield from (case(name, x(3, 0), dim=1), case(name, x(5, 3) > -2, dim=0))
    yield from (case("prod", positive(5, 4)), case("prod", x(5, 4), dim=1, keepdim=True))
    yield from (case("topk", distinct(3, 41), k=3, largest=top) for top in (True, False))
    for name in ("sort", "argsort"):
        yield from (case(name, x(9, 3), dim=0, descending=d, stable=True) for d in (True, False))


def shape_cases() -> Iterator[Case]:
    yield from (case("reshape", x(6, 4), shape=to) for to in ([-1], [2, 3, 4], [4, 6], [6, 1, 4]))
    yield from (case("flatten", x(2, 3, 4), start_dim=1), case("permute", x(2, 3), dims=[-1, 0]))
    yield from (case("transpose", x(2, 3, 5), dim0=0, dim1=-2), case("unsqueeze", x(5), dim=-1))
    yield from (case("squeeze", x(1, 5, 1)), case("squeeze", x(1, 5, 1), dim=1))
    yield from (case("expand", x(5, 1), size=[2, -1, 3]), case("select", x(5, 3), dim=0, index=-2))
    yield from (case(name, x(2, 5, 4), diagonal=d) for name in ("tril", "triu") for d in (-1, 2))
    yield case("slice", x(9, 3), dim=0, start=-7, end=99, step=3)
    yield from (case("slice", x(9, 3), dim=0, start=5, end=2), case("chunk", x(7, 2), chunks=3))
    yield case("narrow", x(9, 3), dim=0, start=-4, length=3)
    yield case("update_slice", x(9, 3), x(4, 3), dim=0, start=2, end=6)
    yield from (case("split", x(7, 3), split_size_or_sections=size) for size in (3, [1, 0, 6]))
    yield case("cat", x(2, 3), x(0, 3).float(), x(5, 3))
    yield from (
        case("stack", x(5), x(5), dim=-1),
        case("pad", x(5, 4), pad=[2, -1, -2, 3], value=7),
    )
    yield from (case("flip", x(5, 2, 7), dims=dims) for dims in ([0], [-1, 0], [0, 1, 2], []))
    yield from (case("roll", x(5, 2, 7), shifts=[shift]) for shift in (1, -17, 153))
    yield case("roll", x(5, 2, 7), shifts=[2, -9, 1], dims=[0, -1, 0])
    yield from (case("repeat", x(5, 3), repeats=r) for r in ([2, 1], [2, 7, 2], [0, 2], [1, 1]))
    yield from (
        case("one_hot", index(4, 5, 3), num_classes=6),
        case("bincount", index(5, 17), minlength=6),
    )
    for weights in x(17), x(17).float(), index(3, 17):
        yield case("bincount", index(5, 17), weights, minlength=5)
    yield case("embedding", x(7, 3), index(7, 2, 5))
    yield case("index_select", x(3, 7), index(7, 9), dim=1)
    yield case("index_add", x(3, 7), index(7, 9), x(3, 9), dim=1)
    yield case("gather", x(4, 7), index(7, 3, 9), dim=1)
    yield from (case("scatter_add", x(4, 7), index(7, n, 9), x(n, 9), dim=1) for n in (3, 4))


def network_cases() -> Iterator[Case]:
    yield from (case("matmul", x(2, 1, 5, 3), x(3, 3, 4)), case("matmul", x(3), x(2, 3, 4)))
    yield from (case("matmul", x(5), x(5)), case("linear", x(2, 5, 3), x(7, 3), x(7)))
    yield case("einsum", x(2, 5, 3), x(3, 4), equation="...ij,jk->k...i")
    yield case("grouped_linear", x(7, 3), x(4, 5, 3), counts=[2, 0, 4, 1])
    yield case("einsum", x(3, 3), equation="ii->i")
    yield from (case(name, x(5, 7), dim=0) for name in ("softmax", "log_softmax"))
    yield case("layer_norm", x(3, 5, 2), x(5, 2), x(5, 2), normalized_shape=[5, 2])
    yield case("rms_norm", x(3, 7), x(7), normalized_shape=[7])
    yield case("rms_norm", (x(3, 7) / 64).bfloat16(), normalized_shape=[7])
    yield case("add_layer_norm", x(3, 7), x(3, 7), x(7), x(7), eps=1e-5)
    yield case("add_rms_norm", x(3, 7), x(3, 7), x(7), eps=1e-6)
    yield case("swiglu", x(5, 3), x(5, 3))
    yield from (case("dropout", x(5), p=1), case("dropout", x(5), training=False))
    for kind in ("mean", "sum", "none"):
        yield case("cross_entropy", x(7, 5, 2), index(5, 7, 2), ignore_index=1, reduction=kind)
        for weights in [], [positive(5)]:
            keys = {"ignore_index": 1, "reduction": kind, "label_smoothing": 0.2}
            yield case("cross_entropy", x(7, 5, 2), index(5, 7, 2), *weights, **keys)
        for weights in [], [positive(5, 1)], [positive(5, 3), positive(3)]:
            yield case(BINARY_LOSS, x(5, 3) * 20, x(5, 3).abs() / 2, *weights, reduction=kind)
        yield case(BINARY_LOSS, x(5, 3), x(5, 3).abs().float() / 2, reduction=kind)
        yield case("mse_loss", x(5, 3), x(5, 3), reduction=kind)
    yield case("rotary", x(2, 5, 3, 4), start=3)
    attention = "scaled_dot_product_attention"
    yield case(attention, x(2, 4, 5, 3), x(2, 2, 5, 3), x(2, 2, 5, 3), enable_gqa=True)
    yield case(attention, x(3, 4, 2), x(3, 5, 2), x(3, 5, 2), is_causal=True, scale=0.3)
    yield case(attention, x(2, 2, 4, 2), x(2, 2, 5, 2), x(2, 2, 5, 3))
    # Some of these queries see no key.
    hiding = x(3, 1, 4, 5).masked_fill(x(3, 1, 4, 5) < 1, -INF)
    for mask in x(4, 5) > 1, x(3, 1, 1, 5) > 0, x(4, 5), x(1, 4, 4, 5), hiding:
        yield case(attention, x(3, 4, 4, 2), x(3, 2, 5, 2), x(3, 2, 5, 2), mask, enable_gqa=True)


def add_and_norm(norm: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    return lambda a, b, *rest, eps: (norm(a + b, a.shape[-1:], *rest, eps=eps), a + b)


def rotary(tensor: Tensor, start: int) -> Tensor:
    half = tensor.shape[-1] // 2
    frequencies = 10000 ** -(torch.arange(half).double() / half)
    angles = torch.outer(start + torch.arange(tensor.shape[1]), frequencies)[:, None]
    turned = torch.complex(*tensor.chunk(2, -1)) * torch.exp(1j * angles)
    return torch.cat([turned.real, turned.imag], -1)


# Where torch.nn.functional.NAME, torch.NAME or Tensor.NAME does not take the arguments as they are.
SPECIAL: dict[str, Callable[..., Any]] = {
    "add_layer_norm": add_and_norm(torch.layer_norm),
    "add_rms_norm": add_and_norm(torch.rms_norm),
    "arange": lambda like, **keys: torch.arange(**keys, dtype=like.dtype),
    BINARY_LOSS: lambda logits, target, weight=None, pos_weight=None, *, reduction: (
        functional.binary_cross_entropy_with_logits(
            logits, target, weight, pos_weight=pos_weight, reduction=reduction
        )
    ),
    "cat": lambda *tensors, **keys: torch.cat(tensors, **keys),
    "stack": lambda *tensors, **keys: torch.stack(tensors, **keys),
    "einsum": lambda *tensors, equation: torch.einsum(equation, *tensors),
    "embedding": torch.embedding,
    # This form has a gradient, which torch.floor_divide lacks.
    "floor_divide": lambda tensor, other: torch.div(tensor, other, rounding_mode="floor"),
    "gather": lambda tensor, at, dim: tensor.gather(dim, at),
    "grouped_linear": lambda rows, weights, counts: torch.cat(
        [part @ weight.T for part, weight in zip(rows.split(counts), weights, strict=True)]
    ),
    "index_select": lambda tensor, at, dim: tensor.index_select(dim, at),
    "index_add": lambda tensor, at, source, dim: tensor.index_add(dim, at, source),
    "scatter_add": lambda tensor, at, source, dim: tensor.scatter_add(dim, at, source),
    "layer_norm": lambda t, *rest, normalized_shape: torch.layer_norm(t, normalized_shape, *rest),
    "rms_norm": lambda t, *rest, normalized_shape: torch.rms_norm(t, normalized_shape, *rest),
    "repeat": lambda tensor, repeats: tensor.repeat(repeats),
    "rotary": rotary,
    "rpow": lambda tensor, base: base**tensor,
    "slice": torch.ops.aten.slice,
    "swiglu": lambda gate, up: functional.silu(gate) * up,
    "update_slice": torch.slice_scatter,
}


def run_torch(call: Case) -> dict[str, Tensor]:
    """All that `weft op --grad --save` writes."""
    holder = next((m for m in (functional, torch, Tensor) if hasattr(m, call.name)), None)
    function = SPECIAL.get(call.name) or getattr(holder, call.name)
    leaves = [tensor.clone() for tensor in call.inputs]
    for leaf in leaves[: FIRST_CONSTANT.get(call.name)]:
        leaf.requires_grad_(leaf.is_floating_point())
    result = function(*(leaf.clone() for leaf in leaves), **call.keys)
    tensors = {f"in{i}": tensor for i, tensor in enumerate(call.inputs)}
    for i, output in enumerate([result] if isinstance(result, Tensor) else result):
        tensors[f"out{i}"] = output.detach()
        if output.requires_grad:
            tensors[f"grad_out{i}"] = x(*output.shape).to(output.dtype)
            output.backward(tensors[f"grad_out{i}"], retain_graph=True)
    return tensors | {f"grad_in{i}": t.grad for i, t in enumerate(leaves) if t.grad is not None}


def compare(call: Case, folder: Path) -> str:
    """What differs, or nothing."""
    expected = run_torch(call)
    given = {name: t for name, t in expected.items() if name.startswith(("in", "grad_out"))}
    save_file(given, folder / "given")
    mesh = random.choice(list(MESHES))
    command = [sys.argv[1], "op", call.name, "--mesh", mesh, "--device", "cpu", "--run", "--grad"]
    for tensor in call.inputs:
        choices = [f"S{dim}" for dim in range(tensor.ndim)] * 2 + ["R"]
        choices.append("P(max)" if tensor.dtype == torch.bool else "P")
        command += [
            "--in",
            f"{list(tensor.shape)}:{','.join(random.choices(choices, k=MESHES[mesh]))}",
        ]
    for key, value in call.keys.items():
        command += ["--set", f"{key}={value}"]
    files = ["--load", str(folder / "given"), "--save", str(folder / "got")]
    run = subprocess.run(command + files, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        return f"{' '.join(command)}: {run.stderr}"
    actual = load_file(folder / "got")
    for name, tensor in expected.items():
        try:
            torch.testing.assert_close(actual[name], tensor, equal_nan=True)
        except AssertionError as error:
            return f"{' '.join(command)}: {name}: {error}"
    return ""


def main() -> int:
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    random.seed(seed)
    torch.manual_seed(seed)
    cases = [*elementwise_cases(), *reduction_cases(), *shape_cases(), *network_cases()]
    listing = json.loads(subprocess.check_output([sys.argv[1], "op", "--list", "--json"]))
    missing = {op["name"] for op in listing["ops"]} - {call.name for call in cases} - RANDOM_OPS
    faults = [f"{name} has no case" for name in sorted(missing)]
    with tempfile.TemporaryDirectory() as folder:
        faults += filter(None, (compare(call, Path(folder)) for call in cases))
    print(*faults, f"{len(cases)} cases, {len(faults)} faults", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
