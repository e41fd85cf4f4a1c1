"""Times a decoding step of a batch in transformers, and prints the seconds as JSON.

    transformers_timing.py MODEL ROWS PROMPT_TOKENS NEW_TOKENS

It is one process with two threads, in f32. The model is called directly, so generate()'s own work
is left out, and the quicker of the dynamic and the static cache counts.
"""

import json
import sys
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache, StaticCache


def mean_step(model: Any, cache: Any, prompts: torch.Tensor, steps: int) -> float:
    def next_tokens(ids: torch.Tensor) -> torch.Tensor:
        return model(ids, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    tokens = next_tokens(prompts)
    start = time.perf_counter()
    for _ in range(steps):
        tokens = next_tokens(tokens)
    return (time.perf_counter() - start) / steps


def main() -> None:
    rows, length, tokens = (int(number) for number in sys.argv[2:])
    torch.set_num_threads(2)
    model: Any = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32).eval()
    prompts = torch.randint(model.config.vocab_size, (rows, length))
    times = []
    with torch.inference_mode():
        for _ in range(3):
            for cache in DynamicCache(), StaticCache(model.config, length + tokens):
                times.append(mean_step(model, cache, prompts, tokens - 1))
    print(json.dumps({"step": min(times)}))


if __name__ == "__main__":
    main()
