"""Records ten steps of PyTorch's training on one device, for tests/models/training.

It uses the tiny models of tests/data. With --real it records distilgpt2 as well.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
ANSWERS = ROOT / "tests/models/training/answers"
STEPS = 10


def routing(router_logits: list[Any], rows: int, top_k: int) -> tuple[Any, float]:
    """The mean balance loss of the layers' rows, and the busiest expert's load over the mean."""
    experts = router_logits[0].shape[-1]
    parts = [row for layer in router_logits for row in layer.chunk(rows)]
    loss = sum(load_balancing_loss_func((row,), experts, top_k) for row in parts) / len(parts)
    loads = [layer.topk(top_k).indices.flatten().bincount() for layer in router_logits]
    return loss, max(load.max().item() * experts / load.sum().item() for load in loads)


def record(source: str, tokenizer: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The loss and the gradient norm of each step, with dropout off."""
    text = (DATA / "training_text/text.txt").read_text(encoding="utf-8")
    tokens = torch.tensor(Tokenizer.from_file(tokenizer).encode(text).ids)
    model: Any = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=settings["lr"], weight_decay=settings["weight_decay"], fused=True
    )
    batches = tokens.unfold(0, settings["seq"] + 1, settings["seq"]).split(settings["batch"])
    losses, norms, imbalances = [], [], []
    routed = "balance_loss" in settings
    for rows in batches[:STEPS]:
        output = model(rows[:, :-1], **({"output_router_logits": True} if routed else {}))
        loss = torch.nn.functional.cross_entropy(output.logits.flatten(0, 1), rows[:, 1:].flatten())
        if routed:
            top_k = model.config.num_experts_per_tok
            balance, imbalance = routing(output.router_logits, len(rows), top_k)
            loss = loss + settings["balance_loss"] * balance
            imbalances.append(imbalance)
        loss.backward()
        # In f64, so that rounding in a sum over millions of elements stays out of the answer.
        norm = torch.stack([p.grad.double().norm() for p in model.parameters()]).norm()
        torch.nn.utils.clip_grads_with_norm_(model.parameters(), 1.0, norm.float())
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        norms.append(norm.item())
    answers = {**settings, "losses": losses, "grad_norms": norms}
    return answers | {"expert_imbalances": imbalances} if routed else answers


def save(name: str, answers: dict[str, Any]) -> None:
    ANSWERS.mkdir(parents=True, exist_ok=True)
    (ANSWERS / f"{name}.json").write_text(json.dumps(answers, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", action="store_true", help="also record distilgpt2")
    real = parser.parse_args().real
    for name in ("tiny_gpt2", "tiny_llama"):
        settings = {"batch": 5, "seq": 7, "lr": 1e-3, "weight_decay": 1.0}
        save(name, record(str(DATA / name), str(DATA / name / "tokenizer.json"), settings))
    for name, weight in (("tiny_mixtral", 0.0), ("tiny_qwen3_moe", 0.5)):
        tokenizer = str(DATA / "tiny_gpt2/tokenizer.json")
        save(name, record(str(DATA / name), tokenizer, settings | {"balance_loss": weight}))
    if real:
        model = "distilbert/distilgpt2"
        settings = {"batch": 3, "seq": 8, "lr": 1e-4, "weight_decay": 0.0}
        save("distilgpt2", record(model, hf_hub_download(model, "tokenizer.json"), settings))


if __name__ == "__main__":
    main()
