"""Records PyTorch's answers for tests/models/own: layers, optimizers and the encoder example.

It also writes tests/data/tiny_bert, which has random weights.
"""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification

ROOT = Path(__file__).resolve().parents[2]
TINY_BERT = ROOT / "tests/data/tiny_bert"
ANSWERS = ROOT / "tests/models/own/answers.json"
REAL_BERT = "cross-encoder/ms-marco-MiniLM-L6-v2"


def wave(shape: Iterable[int], seed: int) -> Any:
    """The numbers that Wave gives in the tests."""
    size = torch.Size(tuple(shape))
    positions = torch.arange(size.numel(), dtype=torch.float64)
    return (0.5 * torch.sin(0.37 * positions * positions + seed)).reshape(size)


def fill(module: Any) -> Any:
    """Gives the module's parameters waves, seeded by their order."""
    module.double()
    for seed, parameter in enumerate(module.parameters()):
        parameter.data = wave(parameter.shape, seed)
    return module


def output_and_gradients(module: Any, output: Any) -> list[float]:
    """The output, and the parameters' gradients for a weighted sum of it."""
    module.zero_grad()
    (output * wave(output.shape, 50)).sum().backward()
    tensors = [output, *(parameter.grad for parameter in module.parameters())]
    return [round(value, 11) for tensor in tensors for value in tensor.flatten().tolist()]


def record_bags() -> dict[str, list[float]]:
    """EmbeddingBag in each mode, with padding, an empty bag, offsets and weights."""
    padded = torch.tensor([[1, 4, 4], [0, 0, 0], [6, 0, 2], [3, 5, 0], [5, 1, 2]])
    flat, offsets = torch.tensor([1, 4, 4, 6, 0, 2, 3]), torch.tensor([0, 3, 3, 5, 7])
    answers = {}
    for mode in ("sum", "mean", "max"):
        bag = fill(torch.nn.EmbeddingBag(7, 3, mode=mode, padding_idx=0))
        answers[mode] = output_and_gradients(bag, bag(padded))
        if mode != "max":
            answers[f"{mode} offsets"] = output_and_gradients(bag, bag(flat, offsets))
        if mode == "sum":
            answers["sum weights"] = output_and_gradients(bag, bag(padded, None, wave((5, 3), 9)))
    return answers


def record_attention() -> dict[str, list[float]]:
    """Self-attention with lengths, causal attention, and cross-attention with a mask."""
    layers = fill(torch.nn.ModuleList(torch.nn.Linear(6, 6) for _ in range(4)))

    def attend(x: Any, memory: Any, seen: Any) -> list[float]:
        query, key, value, out = layers
        output, _ = torch.nn.functional.multi_head_attention_forward(
            *(tensor.transpose(0, 1) for tensor in (x, memory, memory)),
            *(6, 3, None, torch.cat([query.bias, key.bias, value.bias]), None, None, False, 0.0),
            *(out.weight, out.bias),
            attn_mask=~seen.expand(3, 4, memory.shape[1]).repeat_interleave(3, 0),
            use_separate_proj_weight=True,
            q_proj_weight=query.weight,
            k_proj_weight=key.weight,
            v_proj_weight=value.weight,
        )
        return output_and_gradients(layers, output.transpose(0, 1))

    x, memory = wave((3, 4, 6), 20), wave((3, 5, 6), 21)
    return {
        "lengths": attend(x, x, torch.arange(4) < torch.tensor([4, 1, 3]).reshape(3, 1, 1)),
        "causal": attend(x, x, torch.ones(4, 4, dtype=torch.bool).tril()),
        "cross": attend(x, memory, wave((3, 4, 5), 22) > -0.3),
    }


def train(make: Callable[[Any], list[Any]]) -> list[float]:
    """The loss and gradient norm of ten clipped steps, and then all weights."""
    layers = [
        torch.nn.EmbeddingBag(23, 6, mode="sum", padding_idx=0),
        torch.nn.Linear(6, 10),
        torch.nn.Tanh(),
        torch.nn.Linear(10, 3),
    ]
    model = fill(torch.nn.Sequential(*layers))
    optimizers = make(model)
    warm_ups = [
        torch.optim.lr_scheduler.LambdaLR(one, lambda step: min(1, (step + 1) / 3))
        for one in optimizers
    ]
    figures = []
    for step in range(10):
        rows = torch.arange(7 * step, 7 * step + 7)
        ids = torch.stack([rows * 5 % 23, rows * rows % 23, rows % 3], 1)
        loss = torch.nn.functional.cross_entropy(model(ids), rows % 3)
        model.zero_grad()
        torch.autograd.backward(loss)
        figures += [loss.item(), torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5).item()]
        for one in optimizers + warm_ups:
            one.step()
    weights = [value for one in model.parameters() for value in one.flatten().tolist()]
    return [round(value, 11) for value in figures + weights]


def groups(model: Any) -> list[dict[str, Any]]:
    """The table has a rate of its own and no decay, and the biases have no decay."""
    return [
        {"params": [model[0].weight], "lr": 0.2, "weight_decay": 0},
        {"params": [model[1].bias, model[3].bias], "weight_decay": 0},
        {"params": [model[1].weight, model[3].weight]},
    ]


def muon(**options: Any) -> Callable[[Any], list[Any]]:
    """Muon for the two matrices, and AdamW for the rest."""
    return lambda m: [
        torch.optim.Muon([m[1].weight, m[3].weight], lr=0.05, **options),
        torch.optim.AdamW([m[0].weight, m[1].bias, m[3].bias], lr=0.01, weight_decay=0),
    ]


def record_optimizers() -> dict[str, list[float]]:
    """Each optimizer's run. Muon also runs without its rounding to bf16."""
    optim = torch.optim
    adagrad: dict[str, Any] = {"lr_decay": 0.1, "initial_accumulator_value": 0.01}
    answers = {
        "adamw": train(lambda m: [optim.AdamW(groups(m), lr=0.05, weight_decay=0.1)]),
        "sgd": train(lambda m: [optim.SGD(groups(m), lr=0.5, weight_decay=0.1)]),
        "momentum": train(lambda m: [optim.SGD(m.parameters(), lr=0.1, momentum=0.9)]),
        "adagrad": train(lambda m: [optim.Adagrad(groups(m), lr=0.1, weight_decay=0.1, **adagrad)]),
        "adagrad decay": train(lambda m: [optim.Adagrad(m.parameters(), lr=0.1, weight_decay=0.1)]),
        "muon bf16": train(muon()),
    }
    to = torch.Tensor.to

    def keep_dtype(x: Any, *args: Any, **options: Any) -> Any:
        narrows = torch.bfloat16 in (*args, options.get("dtype"))
        return x.clone() if narrows else to(x, *args, **options)

    with mock.patch.multiple(torch.Tensor, bfloat16=lambda x: x.clone(), to=keep_dtype):
        answers["muon"] = train(muon())
        answers["muon plain"] = train(muon(nesterov=False, adjust_lr_fn="match_rms_adamw"))
    return answers


def classify(model: Any, rows: list[dict[str, Any]]) -> Any:
    """The logits of each row alone, with no padding."""
    keys = ("input_ids", "token_type_ids")
    inputs = [{key: torch.tensor([row[key]]) for key in keys if key in row} for row in rows]
    return torch.cat([model(**one).logits for one in inputs])


def fine_tune(model: Any, rows: list[dict[str, Any]], steps: int, rate: float) -> dict[str, Any]:
    """The logits before and after steps of 8 rows with dropout off."""
    before = classify(model.eval(), rows).flatten().tolist()
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, weight_decay=0)
    for step in range(steps):
        batch = [rows[i % len(rows)] for i in range(8 * step, 8 * step + 8)]
        labels = torch.tensor([row["label"] for row in batch])
        optimizer.zero_grad()
        torch.autograd.backward(torch.nn.functional.cross_entropy(classify(model, batch), labels))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    return {"rows": rows, "before": before, "after": classify(model, rows).flatten().tolist()}


def record_encoders() -> dict[str, Any]:
    """A tiny BERT before and after fine-tuning, and a real one."""
    torch.manual_seed(1)
    sizes: dict[str, Any] = {
        "vocab_size": 31,
        "hidden_size": 12,
        "intermediate_size": 14,
        "num_attention_heads": 3,
        "num_hidden_layers": 2,
        "max_position_embeddings": 16,
        "num_labels": 3,
        "initializer_range": 0.4,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    }
    bert: Any = BertForSequenceClassification
    tiny = bert(BertConfig(**sizes))
    for parameter in tiny.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    tiny.save_pretrained(TINY_BERT)
    rows: list[dict[str, Any]] = []
    for i, length in enumerate((5, 1, 16, 9, 3, 7, 12, 2, 8, 4, 6)):
        rows.append({"input_ids": torch.randint(31, (length,)).tolist(), "label": i % 3})
        if i % 2 == 0:
            rows[-1]["token_type_ids"] = [int(j > length // 2) for j in range(length)]
    tokenizer: Any = AutoTokenizer.from_pretrained(REAL_BERT)
    passages = ["A loom holds the warp, and the weft crosses it.", "Bread rises.", "Wool is warm."]
    pairs = [dict(tokenizer("What is a weft?", passage)) for passage in passages]
    return {
        "tiny": fine_tune(tiny, rows, 3, 1e-2),
        "real": fine_tune(bert.from_pretrained(REAL_BERT), pairs, 0, 0),
    }


def main() -> None:
    """Writes the answers, one line for each part."""
    parts = {
        "bags": record_bags(),
        "attention": record_attention(),
        "optimizers": record_optimizers(),
        "encoders": record_encoders(),
    }
    lines = [f"{json.dumps(name)}: {json.dumps(part)}" for name, part in parts.items()]
    ANSWERS.write_text("{" + ",\n".join(lines) + "}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
