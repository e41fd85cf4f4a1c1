"""Times a model in transformers, and prints the seconds as JSON.

    transformers_timing.py MODEL decode ROWS PROMPT_TOKENS NEW_TOKENS
    transformers_timing.py MODEL train ROWS TOKENS

It is one process with two threads, in f32, with fused attention. The model is called directly, so
generate()'s own work is left out, and the quicker of the dynamic and the static cache counts.
Training uses the fused AdamW and no clipping.
"""

import json
import sys
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache, StaticCache


def time_generation(model: Any, cache: Any, prompts: torch.Tensor, steps: int) -> list[float]:
    """Seconds for the prompts, and for a later step."""

    def next_tokens(ids: torch.Tensor) -> torch.Tensor:
        return model(ids, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    start = time.perf_counter()
    tokens = next_tokens(prompts)
    prompted = time.perf_counter()
    for _ in range(steps):
        tokens = next_tokens(tokens)
    return [prompted - start, (time.perf_counter() - prompted) / steps]


def decode(model: Any, rows: int, length: int, tokens: int) -> dict[str, float]:
    prompts = torch.randint(model.config.vocab_size, (rows, length))
    with torch.inference_mode():
        times = [
            time_generation(model.eval(), cache, prompts, tokens - 1)
            for _ in range(3)
            for cache in (DynamicCache(), StaticCache(model.config, length + tokens))
        ]
    return {"prompt": min(run[0] for run in times), "step": min(run[1] for run in times)}


def train(model: Any, rows: int, length: int) -> dict[str, float]:
    ids = torch.randint(model.config.vocab_size, (rows, length))
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-4, fused=True)
    times = []
    for _ in range(6):
        start = time.perf_counter()
        optimizer.zero_grad()
        model(ids, labels=ids, use_cache=False).loss.backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    return {"step": min(times)}


def main() -> None:
    name, work, *sizes = sys.argv[1:]
    torch.set_num_threads(2)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    numbers = [int(size) for size in sizes]
    print(json.dumps(train(model, *numbers) if work == "train" else decode(model, *numbers)))


if __name__ == "__main__":
    main()
