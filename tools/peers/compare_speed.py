"""Runs weft's benchmarks beside its peers, and prints the times and ratios as a Markdown table.

tools/bench/compare builds what is needed and calls this. Run it on an idle machine.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from html import escape
from math import log10
from pathlib import Path
from typing import Any

TOKENS = "48"
BATCH_MODEL, BATCH_PROMPT_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 16
# Peers keep freed memory and use huge pages, as weft's allocator does.
PEER_SETTINGS = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 34),
    "THP_MEM_ALLOC_ENABLE": "1",
}


@dataclass
class Row:
    work: str
    seconds: float
    peer: str
    peer_seconds: float
    target: float | None = None  # The least ratio that is aimed for.
    charted: bool = False

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def output(*command: object, settings: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    print("+", " ".join(words)[:160], file=sys.stderr)
    done = subprocess.run(
        words, stdout=subprocess.PIPE, text=True, env=os.environ | (settings or {}), check=False
    )
    if done.returncode != 0:
        sys.exit(f"that command ended with status {done.returncode}")
    return done.stdout


def peer(script: str, *arguments: object) -> dict[str, float]:
    path = Path(__file__).with_name(script)
    return json.loads(output(sys.executable, path, *arguments, settings=PEER_SETTINGS))


class Weft:
    def __init__(self, tools: Path, model: str, device: str) -> None:
        self.tools, self.model = tools, model
        # Two ranks of one thread have the cores that the peers have, on a machine of any size.
        self.flags = ["--device", device, "--threads", "1", "--json"]

    def bench(self, name: str, *launcher: object) -> dict[str, float]:
        command = [*launcher, self.tools / "weft", "bench", name, *self.flags]
        return json.loads(output(*command, settings=PEER_SETTINGS if launcher else None))

    def benchmark(self, program: str, *flags: str) -> list[dict[str, Any]]:
        """The runs of a Google Benchmark program, slowest first."""
        path = self.tools / "bench" / program
        if not path.exists():
            sys.exit(f"not measured: {path} has not been built")
        text = output(path, "--benchmark_format=json", *flags)
        if not text.startswith("{"):
            sys.exit(text.strip())
        runs = [run for run in json.loads(text)["benchmarks"] if run["run_type"] == "iteration"]
        return sorted(runs, key=lambda run: -run["real_time"])

    def generate(self, mesh: str, *flags: str, words: int = 1) -> tuple[float, float]:
        """Seconds for the prompt and for a token: the best of three runs."""
        command = [self.tools / "weft", "generate", "--model", self.model, "--mesh", mesh]
        command += [*self.flags, *flags]
        command += ["--prompt", " the" * words, "--tokens", TOKENS, "--ignore-eos"]
        runs = [json.loads(output(*command)) for _ in range(3)]
        prefill, decode = (
            min(r[key] for r in runs) for key in ("prefill_ms", "decode_ms_per_token")
        )
        return prefill / 1e3, decode / 1e3

    def batch_step(self, mesh: str, rows: int, threads: int) -> float:
        """Seconds for a decoding step of so many prompts on CPUs: the best of three runs."""
        with tempfile.NamedTemporaryFile("w") as prompts:
            prompts.write((" the" * BATCH_PROMPT_TOKENS + "\n") * rows)
            prompts.flush()
            command = [self.tools / "weft", "generate", "--model", BATCH_MODEL, "--mesh", mesh]
            command += ["--prompts", prompts.name, "--batch", str(rows), "--tokens", TOKENS]
            command += ["--ignore-eos", "--device", "cpu", "--threads", threads, "--json"]
            runs = [json.loads(output(*command).splitlines()[-1]) for _ in range(3)]
        return min(run["decode_ms_per_token"] for run in runs) / 1e3

    def train(self, mesh: str, *flags: str) -> float:
        """Seconds for the best step. There is no clipping, as in the peer."""
        with tempfile.NamedTemporaryFile("w") as data:
            data.write("Pack my box with five dozen liquor jugs. " * 400)
            data.flush()
            command = [self.tools / "weft", "train", "--model", self.model, "--mesh", mesh]
            command += ["--data", data.name]
            command += ["--steps", "6", "--batch", "4", "--seq", "64", "--clip", "0"]
            lines = output(*command, *self.flags, *flags).splitlines()
        return min(json.loads(line)["ms"] for line in lines) / 1e3


def dispatch_rows(weft: Weft, torch: dict[str, float], targets: list[float | None]) -> list[Row]:
    ours = {key: value * 1e-9 for key, value in weft.bench("dispatch").items()}
    add, matmul, miss, adam = targets
    dtensor = "PyTorch DTensor"
    return [
        Row("Cached 8x8 add", ours["add_ns"], dtensor, torch["add"], add, True),
        Row("Cached 8x8 add", ours["add_ns"], "local add + 40 ns", ours["local_add_ns"] + 40e-9, 1),
        Row("Cached 8x8 matmul", ours["matmul_ns"], dtensor, torch["matmul"], matmul, True),
        Row("Matmul at a new shape", ours["miss_ns"], dtensor, torch["miss"], miss, True),
        Row("Adam, 148 parameters", ours["adam_us"] * 1e3, dtensor, torch["adam"], adam, True),
        Row("Hash, 16,384 ranks", ours["hash_16384_ranks_ns"], "2 ranks", ours["hash_2_ranks_ns"]),
    ]


def collective_rows(weft: Weft) -> list[Row]:
    mpirun = [Path(os.environ["WEFT_ENV"]) / "bin/mpirun", "--allow-run-as-root", "-n", 2]
    mpirun += ["--mca", "btl", "self,sm", "--mca", "pml", "ob1"]
    threads, processes = weft.bench("collectives"), weft.bench("collectives", *mpirun)
    rows = []
    for size, name, target in (3072, "3 KB", 1), (1 << 20, "1 MiB", 2), (64 << 20, "64 MiB", 2):
        key, work = f"allreduce_{size}_us", f"All-reduce, {name}"
        plain = processes[f"mpi_{key}"] / 1e6
        rows.append(Row(f"{work}, threads", threads[key] / 1e6, "Open MPI", plain, target, True))
        rows.append(Row(f"{work}, MPI", processes[key] / 1e6, "Open MPI", plain, 1 / 1.1))
    return rows


def runtime_runs(weft: Weft) -> dict[str, dict[str, Any]]:
    """The best run of each case."""
    flags = ["--benchmark_filter=-Dispatch", "--benchmark_min_time=0.2s"]
    flags += ["--benchmark_repetitions=4", "--benchmark_enable_random_interleaving"]
    runs = weft.benchmark("runtime_benchmark", *flags)
    return {re.sub("/(iterations|real_time).*", "", run["name"]): run for run in runs}


def runtime_rows(named: dict[str, dict[str, Any]], torch: dict[str, float]) -> list[Row]:
    time = {name: run["real_time"] / 1e9 for name, run in named.items()}
    reshard, work = time["ReshardRowsToColumns/4096"], "Reshard S0 to S1, 64 MiB"
    rows = [
        Row(work, reshard, "PyTorch DTensor", torch["reshard"], 3, True),
        Row(work, reshard, "a copy", time["CloneShards/4096"], 1 / 1.5),
    ]
    for work, access, plain in (
        ("Save 256 MiB", "write", "write and fsync"),
        ("Load 256 MiB from disk", "disk", "read"),
        ("Load 256 MiB from the page cache", "cached", "read"),
    ):
        rows.append(Row(work, time[f"Checkpoint/{access}"], plain, time[f"PlainFile/{access}"]))
    for name, small, large, what, growth in (
        ("ReshardRowsToColumns", 4096, 40960, "Reshard, 10x the tensor", 10),
        ("CloneShards", 4096, 40960, "A plain copy, 10x the tensor", 10),
        ("AdamOverParameters", 1480, 14800, "Adam, 10x the parameters", 10),
        ("AttentionOverSequence", 512, 5120, "Attention, 10x the sequence", 100),
        ("PlanOverRanks", 1638, 16384, "Planning, 10x the ranks", 10),
    ):
        before, after = f"{name}/{small}", f"{name}/{large}"
        what += f" ({named[after]['peak_bytes'] / named[before]['peak_bytes']:.1f}x the memory)"
        rows.append(Row(what, time[after], f"{growth}x the small case", growth * time[before]))
    packed, whole = time["AttentionOverDocuments/8"], time["AttentionOverDocuments/1"]
    rows.append(Row("Attention, 8 packed documents", packed, "one of their total length", whole))
    return rows


def cpu_model_rows(weft: Weft, torch: dict[str, float], products: float) -> list[Row]:
    llama_cpp = peer("llama_cpp_timing.py", TOKENS)["decode"]
    piped = ("pp=2", "--microbatches", "4", "--schedule")
    decode, train = weft.generate("tp=2")[1], weft.train("tp=2")
    decode_alone, train_alone = weft.generate("tp=1")[1], weft.train("tp=1")
    prefill, prefill_alone = (weft.generate(mesh, words=512)[0] for mesh in ("tp=2", "tp=1"))
    token, step, one = "GPT-2 token, tp=2", "GPT-2 training step, tp=2", "one rank, one thread"
    return [
        Row(token, decode, "PyTorch DTensor", torch["decode_tp"], 4, True),
        Row(token, decode, "PyTorch, one process", torch["decode"], 1.5, True),
        Row(token, decode, "llama.cpp", llama_cpp, 1, True),
        Row(token, decode, "reading the weights", torch["read_weights"], 0.85),
        Row(token, decode, one, decode_alone),
        Row("GPT-2 token, pp=2", weft.generate("pp=2")[1], one, decode_alone),
        Row(f"{token}, bf16", weft.generate("tp=2", "--dtype", "bf16")[1], "f32", decode),
        Row("GPT-2 prefill of 512, tp=2", prefill, one, prefill_alone),
        Row(step, train, "PyTorch DTensor", torch["train_tp"], 1.8, True),
        Row(step, train, "PyTorch, one process", torch["train"], 1.25, True),
        Row(step, train, "its products alone", min(products, torch["products"]), 0.75),
        Row(step, train, one, train_alone),
        *(
            Row(f"GPT-2 training step, pp=2, {name}", weft.train(*piped, name), one, train_alone)
            for name in ("1f1b", "zbv")
        ),
    ]


def batch_rows(weft: Weft) -> list[Row]:
    torch = peer("transformers_timing.py", BATCH_MODEL, 16, BATCH_PROMPT_TOKENS, TOKENS)["step"]
    step, alone = (weft.batch_step("tp=1", rows, threads=2) for rows in (16, 1))
    work, beside = "SmolLM2 step of 16 prompts", "PyTorch, one process"
    return [
        Row(work, step, "16 steps of one prompt", 16 * alone, 5),
        Row(work, step, beside, torch, 3),
        *(
            Row(f"{work}, {mesh}", weft.batch_step(mesh, 16, threads=1), beside, torch)
            for mesh in ("tp=2", "dp=2", "pp=2")
        ),
    ]


def gpu_kernel_rows(weft: Weft) -> list[Row]:
    rows = []
    for run in sorted(weft.benchmark("gpu_kernels_benchmark"), key=lambda run: run["name"]):
        name, seconds = run["name"].split("/iterations")[0], run["real_time"] / 1e6
        beside, target = ("cuBLASLt", 0.98) if name.startswith("product") else ("a copy", 0.85)
        rows.append(Row(name, seconds, beside, seconds * run["of_baseline"], target))
    return rows


def gpu_model_rows(weft: Weft) -> list[Row]:
    ours = json.loads(output(weft.tools / "bench/llama_benchmark", "cuda"))
    torch = peer("torch_llama_timings.py", "cuda")
    rows = []
    for tokens in 2048, 8192:
        torch[f"decode_{tokens}"] = ours[f"decode_bytes_{tokens}"] * torch["byte"]
        for key, work, beside, target in (
            ("attention", "Attention", "cuDNN in PyTorch", 0.95),
            ("attention_and_backward", "Attention and its gradient", "cuDNN in PyTorch", 0.95),
            ("train", "Llama 1B training step", "eager PyTorch", 1.2),
            ("decode", "Llama 8B token", "its bytes at peak bandwidth", 0.7),
        ):
            name = f"{key}_{tokens}"
            rows.append(Row(f"{work}, {tokens:,}", ours[name], beside, torch[name], target, True))
    return rows


def duration(seconds: float) -> str:
    for unit, size in ("s", 1.0), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def three_digits(ratio: float) -> str:
    return f"{float(f'{ratio:.3g}'):,g}"


def print_table(rows: list[Row]) -> None:
    print("| Work | weft | Beside | Its time | Ratio | Target |\n|---|--:|---|--:|--:|---|")
    for row in rows:
        verdict = ""
        if row.target is not None:
            verdict = f"{row.target:.3g}, {'met' if row.ratio >= row.target else '**missed**'}"
        cells = [row.work, duration(row.seconds), row.peer, duration(row.peer_seconds)]
        print("|", " | ".join([*cells, three_digits(row.ratio), verdict]), "|")


def draw_chart(rows: list[Row]) -> str:
    """Bars of the ratios on a logarithmic scale, as SVG."""
    one, decade, height = 440, 110, 24 * len(rows) + 60
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{height}">',
        "<style>text { font: 13px sans-serif }</style>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="10" y="20">How many times faster weft is</text>',
    ]
    for power in range(4):
        x = one + decade * power
        parts.append(f'<path d="M{x} 32V{height - 24}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{height - 8}" text-anchor="middle">{10**power}x</text>')
    for index, row in enumerate(rows):
        y, end = 44 + 24 * index, one + decade * log10(row.ratio)
        colour = "#2b7bba" if row.ratio >= 1 else "#c8553d"
        parts += [
            f'<text x="10" y="{y + 4}">{escape(row.work)}',
            f'<tspan dx="6" fill="#666">against {escape(row.peer)}</tspan></text>',
            f'<path d="M{one} {y}H{end:.1f}" stroke="{colour}" stroke-width="16"/>',
            f'<text x="{max(one, end) + 6:.1f}" y="{y + 4}">{three_digits(row.ratio)}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--chart", type=Path, help="also draw the ratios into this SVG file")
    parser.add_argument(
        "--model", default="openai-community/gpt2", help="weft's copy of GPT-2 124M"
    )
    built = Path(__file__).resolve().parents[2] / "bazel-bin/tools"
    parser.add_argument("--tools", type=Path, default=built, help="the folder that holds the CLI")
    parser.add_argument("--batches", action="store_true", help="time only batched decoding")
    arguments = parser.parse_args()
    weft = Weft(arguments.tools, arguments.model, arguments.device)
    if arguments.batches:
        rows = batch_rows(weft)
    elif arguments.device == "cpu":
        torch, runs = peer("torch_timings.py", "cpu"), runtime_runs(weft)
        rows = dispatch_rows(weft, torch, [50, 30, 200, 10]) + collective_rows(weft)
        rows += cpu_model_rows(weft, torch, runs["StepProducts"]["real_time"] / 1e9)
        rows += batch_rows(weft) + runtime_rows(runs, torch)
    else:
        rows, torch = gpu_kernel_rows(weft), peer("torch_timings.py", "cuda")
        rows += dispatch_rows(weft, torch, [10, 10, 10, None]) + gpu_model_rows(weft)
    print_table(rows)
    if arguments.chart:
        arguments.chart.write_text(draw_chart([row for row in rows if row.charted]))


if __name__ == "__main__":
    main()
