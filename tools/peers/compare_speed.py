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
from pathlib import Path
from typing import Any

from speed_report import Row, draw_chart, print_table

TOKENS = "48"
GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH_ROWS, BATCH_PROMPT_TOKENS = 16, 16
# For each model: the weights that multiply a token, and its layers' widths of queries and of keys.
SIZES = {GPT2: (123_532_032, 12 * 768, 12 * 768), SMOL: (134_479_872, 30 * 576, 30 * 192)}
# Peers keep freed memory and use huge pages, as weft's allocator does.
PEER_SETTINGS = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 34),
    "THP_MEM_ALLOC_ENABLE": "1",
}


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
    def __init__(self, tools: Path, device: str) -> None:
        self.tools = tools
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

    def command(self, name: str, model: str, mesh: str) -> list[object]:
        """Every mesh gets the peers' two threads, on a machine of any size. "tp=1" gets one."""
        threads = 2 if mesh == "dp=1" else 1
        words = f"{name} --model {model} --mesh {mesh} --device cpu --threads {threads} --json"
        return [self.tools / "weft", *words.split()]

    def generate(
        self, model: str, mesh: str, *flags: str, words: int = 1, rows: int = 1
    ) -> tuple[float, float]:
        """Seconds for the prompts and for a decoding step: the best of three runs."""
        with tempfile.NamedTemporaryFile("w") as prompts:
            prompts.write((" the" * words + "\n") * rows)
            prompts.flush()
            command = self.command("generate", model, mesh)
            command += ["--prompts", prompts.name, "--batch", rows, "--tokens", TOKENS]
            texts = [output(*command, "--ignore-eos", *flags) for _ in range(3)]
        runs = [json.loads(text.splitlines()[-1]) for text in texts]
        prefill, decode = (
            min(r[key] for r in runs) for key in ("prefill_ms", "decode_ms_per_token")
        )
        return prefill / 1e3, decode / 1e3

    def train(self, model: str, mesh: str, *flags: str, rows: int = 4, length: int = 64) -> float:
        """Seconds for the best step. There is no clipping, as in the peers."""
        with tempfile.NamedTemporaryFile("w") as data:
            data.write("Pack my box with five dozen liquor jugs. " * 400)
            data.flush()
            command = self.command("train", model, mesh)
            command += ["--data", data.name, "--batch", rows, "--seq", length]
            lines = output(*command, "--steps", 6, "--clip", 0, *flags).splitlines()
        return min(json.loads(line)["ms"] for line in lines) / 1e3

    def peak_flops(self) -> float:
        """What two cores do with nothing but multiply-adds in their registers."""
        flags = ["--benchmark_filter=MultiplyAddPeak", "--benchmark_repetitions=5"]
        return max(run["flops"] for run in self.benchmark("runtime_benchmark", *flags))

    def bubble(self, schedule: str) -> float:
        command = [self.tools / "weft", "schedule", schedule, "--ranks", 2, "--microbatches", 4]
        return json.loads(output(*command, "--json"))["bubble"]


def forward_flops(model: str, length: int) -> float:
    """The arithmetic of one row's products and causal attention. A training step has three times."""
    weights, queries, _ = SIZES[model]
    return 2 * length * (weights + queries * (length + 1))


def dispatch_rows(weft: Weft, torch: dict[str, float]) -> list[Row]:
    ours = {key: value * 1e-9 for key, value in weft.bench("dispatch").items()}
    dtensor = "PyTorch DTensor"
    return [
        Row("Cached 8x8 add", ours["add_ns"], dtensor, torch["add"], True),
        Row("Cached 8x8 add", ours["add_ns"], "a local add", ours["local_add_ns"]),
        Row("Cached 8x8 matmul", ours["matmul_ns"], dtensor, torch["matmul"], True),
        Row("Matmul at a new shape", ours["miss_ns"], dtensor, torch["miss"], True),
        Row("Adam, 148 parameters", ours["adam_us"] * 1e3, dtensor, torch["adam"], True),
        Row("Hash, 16,384 ranks", ours["hash_16384_ranks_ns"], "2 ranks", ours["hash_2_ranks_ns"]),
    ]


def collective_rows(weft: Weft) -> list[Row]:
    mpirun = [Path(os.environ["WEFT_ENV"]) / "bin/mpirun", "--allow-run-as-root", "-n", 2]
    mpirun += ["--mca", "btl", "self,sm", "--mca", "pml", "ob1"]
    threads, processes = weft.bench("collectives"), weft.bench("collectives", *mpirun)
    rows = []
    for size, name in (3072, "3 KB"), (1 << 20, "1 MiB"), (64 << 20, "64 MiB"):
        key, work = f"allreduce_{size}_us", f"All-reduce, {name}"
        plain = processes[f"mpi_{key}"] / 1e6
        rows.append(Row(f"{work}, threads", threads[key] / 1e6, "Open MPI", plain, True))
        rows.append(Row(f"{work}, MPI", processes[key] / 1e6, "Open MPI", plain))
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
        Row(work, reshard, "PyTorch DTensor", torch["reshard"], True),
        Row(work, reshard, "a copy", time["CloneShards/4096"]),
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


def gpt2_rows(weft: Weft, torch: dict[str, float], products: float) -> list[Row]:
    llama_cpp = peer("llama_cpp_timing.py", GPT2, TOKENS)["decode"]
    decode, train = weft.generate(GPT2, "tp=2")[1], weft.train(GPT2, "tp=2")
    decode_alone, train_alone = weft.generate(GPT2, "tp=1")[1], weft.train(GPT2, "tp=1")
    prefill, prefill_alone = (weft.generate(GPT2, mesh, words=512)[0] for mesh in ("tp=2", "tp=1"))
    token, step, one = "GPT-2 token, tp=2", "GPT-2 training step", "one rank, one thread"
    rows = [
        Row(token, decode, "PyTorch DTensor", torch["decode_tp"], True),
        Row(token, decode, "PyTorch, one process", torch["decode"], True),
        Row(token, decode, "llama.cpp", llama_cpp, True),
        Row(token, decode, "reading the weights", torch["read_weights"]),
        Row(token, decode, one, decode_alone),
        Row("GPT-2 token, pp=2", weft.generate(GPT2, "pp=2")[1], one, decode_alone),
        Row(f"{token}, bf16", weft.generate(GPT2, "tp=2", "--dtype", "bf16")[1], "f32", decode),
        Row("GPT-2 prefill of 512, tp=2", prefill, one, prefill_alone),
        Row(f"{step}, tp=2", train, "PyTorch DTensor", torch["train_tp"], True),
        Row(f"{step}, tp=2", train, "PyTorch, one process", torch["train"], True),
        Row(f"{step}, tp=2", train, "its products alone", min(products, torch["products"])),
        Row(f"{step}, tp=2", train, "the peak", 12 * forward_flops(GPT2, 64) / weft.peak_flops()),
        Row(f"{step}, tp=2", train, one, train_alone),
        Row(f"{step}, fsdp=2", weft.train(GPT2, "fsdp=2"), "FSDP2", torch["train_fsdp"], True),
    ]
    in_parts = weft.train(GPT2, "tp=1", "--microbatches", "4")
    for name in "1f1b", "zbv":
        piped = weft.train(GPT2, "pp=2", "--microbatches", "4", "--schedule", name)
        work, allowed = f"{step}, pp=2, {name}", in_parts / 2 / (1 - weft.bubble(name))
        rows.append(Row(work, piped, "PyTorch pipelining", torch[f"train_{name}"], True))
        rows.append(Row(work, piped, one, train_alone))
        rows.append(Row(work, piped, "its schedule, from one rank's 4 microbatches", allowed))
    return rows


def real_size_rows(weft: Weft) -> list[Row]:
    """SmolLM2 on one rank with two threads, at lengths where attention counts."""
    torch, row, context = "PyTorch, one process", 1024, 2048
    train = weft.train(SMOL, "dp=1", rows=1, length=row)
    their_train = peer("transformers_timing.py", SMOL, "train", 1, row)["step"]
    peak = weft.peak_flops()
    prompt, token = weft.generate(SMOL, "dp=1", words=context)
    early = weft.generate(SMOL, "dp=1", words=64)[1]
    theirs = peer("transformers_timing.py", SMOL, "decode", 1, context, TOKENS)
    sizes = BATCH_ROWS, BATCH_PROMPT_TOKENS
    llama = peer("llama_cpp_timing.py", SMOL, TOKENS, context, *sizes)
    their_batch = peer("transformers_timing.py", SMOL, "decode", *sizes, TOKENS)["step"]
    batches = {
        mesh: weft.generate(SMOL, mesh, words=BATCH_PROMPT_TOKENS, rows=BATCH_ROWS)[1]
        for mesh in ("dp=1", "tp=2", "dp=2", "pp=2")
    }
    weights, _, keys = SIZES[SMOL]
    growth = (weights + 2 * keys * context) / (weights + 2 * keys * 64)
    # Only a prompt's last token meets the head.
    prompt_flops = forward_flops(SMOL, context) - 2 * (context - 1) * 49152 * 576
    step, reading = "SmolLM2 training step, 1,024 tokens", "SmolLM2 prompt of 2,048"
    late, batch = "SmolLM2 token at 2,048", "SmolLM2 step of 16 prompts"
    return [
        Row(step, train, torch, their_train, True),
        Row(step, train, "the peak", 3 * forward_flops(SMOL, row) / peak),
        Row(reading, prompt, torch, theirs["prompt"], True),
        Row(reading, prompt, "llama.cpp", llama["prompt"], True),
        Row(reading, prompt, "the peak", prompt_flops / peak),
        Row(late, token, torch, theirs["step"], True),
        Row(late, token, "llama.cpp", llama["decode"], True),
        Row(late, token, "a token at 64, scaled by the bytes read", early * growth),
        Row(batch, batches["dp=1"], torch, their_batch, True),
        Row(batch, batches["dp=1"], "llama.cpp", llama["batch"], True),
        Row(batch, batches.pop("dp=1"), "16 steps of one prompt", BATCH_ROWS * early),
        *(Row(f"{batch}, {mesh}", time, torch, their_batch) for mesh, time in batches.items()),
    ]


def exact_rows(weft: Weft) -> list[Row]:
    model = "distilbert/distilgpt2"
    exact, ordinary = ["--exact"], list[str]()
    steps = [weft.train(model, "dp=1", *flags, rows=2, length=1024) for flags in (exact, ordinary)]
    tokens = [weft.generate(model, "dp=1", *flags)[1] for flags in (exact, ordinary)]
    return [
        Row("distilgpt2 exact training step, 2 rows of 1,024", steps[0], "ordinary", steps[1]),
        Row("distilgpt2 exact token", tokens[0], "ordinary", tokens[1]),
    ]


def gpu_kernel_rows(weft: Weft) -> list[Row]:
    rows = []
    for run in sorted(weft.benchmark("gpu_kernels_benchmark"), key=lambda run: run["name"]):
        name, seconds = run["name"].split("/iterations")[0], run["real_time"] / 1e6
        beside = "cuBLASLt" if name.startswith("product") else "a copy"
        rows.append(Row(name, seconds, beside, seconds * run["of_baseline"]))
    return rows


def gpu_model_rows(weft: Weft) -> list[Row]:
    ours = json.loads(output(weft.tools / "bench/llama_benchmark", "cuda"))
    torch = peer("torch_llama_timings.py", "cuda")
    rows = []
    for tokens in 2048, 8192:
        torch[f"decode_{tokens}"] = ours[f"decode_bytes_{tokens}"] * torch["byte"]
        for key, work, beside in (
            ("attention", "Attention", "cuDNN in PyTorch"),
            ("attention_and_backward", "Attention and its gradient", "cuDNN in PyTorch"),
            ("train", "Llama 1B training step", "eager PyTorch"),
            ("decode", "Llama 8B token", "its bytes at peak bandwidth"),
        ):
            name = f"{key}_{tokens}"
            rows.append(Row(f"{work}, {tokens:,}", ours[name], beside, torch[name], True))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--chart", type=Path, help="also draw the ratios into this SVG file")
    built = Path(__file__).resolve().parents[2] / "bazel-bin/tools"
    parser.add_argument("--tools", type=Path, default=built, help="the folder that holds the CLI")
    parts = {"real-sizes": real_size_rows, "exact": exact_rows}
    parser.add_argument("--only", choices=parts, help="time only this part, on CPUs")
    arguments = parser.parse_args()
    weft = Weft(arguments.tools, arguments.device)
    if arguments.only:
        rows = parts[arguments.only](weft)
    elif arguments.device == "cpu":
        rows = real_size_rows(weft) + exact_rows(weft)
        runs, torch = runtime_runs(weft), peer("torch_timings.py", "cpu")
        rows += gpt2_rows(weft, torch, runs["StepProducts"]["real_time"] / 1e9)
        rows += dispatch_rows(weft, torch) + collective_rows(weft) + runtime_rows(runs, torch)
    else:
        rows, torch = gpu_kernel_rows(weft), peer("torch_timings.py", "cuda")
        rows += dispatch_rows(weft, torch) + gpu_model_rows(weft)
    print_table(rows)
    if arguments.chart:
        arguments.chart.write_text(draw_chart([row for row in rows if row.charted]))


if __name__ == "__main__":
    main()
