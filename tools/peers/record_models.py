"""Records what transformers computes with each family of models, for tests/models.

It makes the tiny random models of tests/data and writes their answers. With --real it records the
hub's models instead.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
ANSWERS = ROOT / "tests/models/answers"
TOKENIZER = DATA / "tiny_tokenizer/tokenizer.json"

PROMPT = "The capital of France is"
NEW_TOKENS = 12
BATCH_LENGTHS = [5, 1, 23, 2, 9, 9, 3, 17, 1, 6, 12]
PAD = 260
REAL = {
    "distilgpt2": "distilbert/distilgpt2",
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}

COMMON = {"vocab_size": 331, "bos_token_id": 330, "eos_token_id": 330}
SMALL = {
    "hidden_size": 12,
    "intermediate_size": 14,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "num_hidden_layers": 3,
    "max_position_embeddings": 128,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 20.0,
    "factor": 4.0,
    "original_max_position_embeddings": 32,
}
# Neither 2 nor 4 divides the key/value heads or the vocabulary. untied_gpt2 and biased_llama set
# the options that the first two leave alone.
TINY: dict[str, dict[str, Any]] = {
    "tiny_gpt2": {"model_type": "gpt2", "n_embd": 24, "n_head": 3, "n_layer": 4, "n_positions": 64},
    "tiny_llama": {
        "model_type": "llama",
        "hidden_size": 36,
        "intermediate_size": 50,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "num_hidden_layers": 4,
        "max_position_embeddings": 128,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 100.0,
            "factor": 4.0,
            "low_freq_factor": 0.25,
            "high_freq_factor": 2.0,
            "original_max_position_embeddings": 32,
        },
    },
    "untied_gpt2": {
        "model_type": "gpt2",
        "n_embd": 8,
        "n_head": 2,
        "n_layer": 2,
        "n_inner": 11,
        "n_positions": 32,
        "activation_function": "relu",
        "layer_norm_epsilon": 1e-2,
        "scale_attn_weights": False,
        "scale_attn_by_inverse_layer_idx": True,
        "tie_word_embeddings": False,
    },
    "biased_llama": {
        "model_type": "llama",
        "hidden_size": 8,
        "intermediate_size": 11,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 6,
        "num_hidden_layers": 2,
        "max_position_embeddings": 32,
        "hidden_act": "gelu",
        "rms_norm_eps": 1e-2,
        "attention_bias": True,
        "mlp_bias": True,
        "tie_word_embeddings": True,
    },
    # The windows are shorter than the prompt.
    "tiny_mistral": SMALL
    | {
        "model_type": "mistral",
        "sliding_window": 3,
        "rope_parameters": {"rope_type": "linear", "rope_theta": 50.0, "factor": 2.5},
    },
    "tiny_qwen2": SMALL
    | {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 4,
        "max_window_layers": 2,
    },
    "tiny_qwen3": SMALL
    | {"model_type": "qwen3", "head_dim": 8, "attention_bias": True, "rope_parameters": YARN},
    "tiny_gemma3": SMALL
    | {
        "model_type": "gemma3_text",
        "head_dim": 8,
        "query_pre_attn_scalar": 5,
        "sliding_window": 4,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        "final_logit_softcapping": 3.0,
        "tie_word_embeddings": False,
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "rope_theta": 200.0, "factor": 2.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 10.0},
        },
    },
    # PyTorch's grouped product needs widths that 4 divides.
    "tiny_mixtral": SMALL
    | {
        "model_type": "mixtral",
        "intermediate_size": 20,
        "num_local_experts": 3,
        "sliding_window": 5,
    },
    "tiny_qwen3_moe": SMALL
    | {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 4,
        "mlp_only_layers": [1],
        "head_dim": 4,
        "num_experts": 7,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 8,
        "norm_topk_prob": True,
    },
}

FULL, SLIDING = "full_attention", "sliding_attention"
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 4.0,
    "low_freq_factor": 0.25,
    "high_freq_factor": 2.0,
}
# A tiny model, and the keys that are set in its config.json. Those in `absent` are taken out.
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "empty_rope_scaling": ("tiny_llama", {"rope_scaling": {}}),
    "outer_original_context": ("tiny_llama", {"original_max_position_embeddings": 8}),
    "no_original_context": ("tiny_llama", {"rope_scaling": LLAMA3_ROPE}),
    # The recorded batch has this token.
    "padding": ("tiny_llama", {"pad_token_id": PAD}),
    "negative_padding": ("tiny_llama", {"pad_token_id": PAD - 331}),
    "tied_padding": ("biased_llama", {"pad_token_id": PAD}),
    "gpt2_padding": ("tiny_gpt2", {"pad_token_id": PAD}),
    "own_head": ("tiny_gpt2", {}),
    "no_window": ("tiny_mistral", {"sliding_window": None}),
    "default_window": ("tiny_mistral", {"absent": ["sliding_window"]}),
    "some_windows": ("tiny_mistral", {"layer_types": [FULL, SLIDING, FULL]}),
    "unused_window": ("tiny_qwen2", {"use_sliding_window": False, "absent": ["layer_types"]}),
    "late_windows": ("tiny_qwen2", {"max_window_layers": 1, "absent": ["layer_types"]}),
    "yarn_on_llama": ("tiny_llama", {"rope_scaling": {"type": "yarn", "factor": 2.0}}),
    "yarn_blend": (
        "tiny_qwen3",
        {"rope_parameters": YARN | {"beta_fast": 4.0, "beta_slow": 1.5, "truncate": False}},
    ),
    "yarn_factor": ("tiny_qwen3", {"rope_parameters": YARN | {"attention_factor": 1.5}}),
    "yarn_ratio": ("tiny_qwen3", {"rope_parameters": YARN | {"mscale": 3, "mscale_all_dim": 1}}),
    "plain_gates": ("tiny_qwen3_moe", {"absent": ["norm_topk_prob"], "hidden_act": "gelu"}),
    "moe_window": ("tiny_qwen3_moe", {"use_sliding_window": True, "sliding_window": 2}),
    "mixtral_defaults": (
        "tiny_mixtral",
        {"absent": ["rope_parameters", "rms_norm_eps", "sliding_window", "num_experts_per_tok"]},
    ),
    # These are the keys of the published Gemma 3 models.
    "first_gemma3_keys": (
        "tiny_gemma3",
        {
            "absent": ["layer_types", "rope_parameters", "pad_token_id", "hidden_activation"],
            "sliding_window_pattern": 3,
            "rope_theta": 300.0,
            "rope_local_base_freq": 7.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            "final_logit_softcapping": None,
        },
    ),
}


def make_tiny(name: str) -> Path:
    """Saves a model whose biases and norms are random too, so that none can be dropped unseen."""
    torch.manual_seed(1)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**COMMON, **TINY[name]))
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            is_scale = parameter.ndim == 1 and key.endswith("weight")
            parameter.normal_(1 if is_scale else 0, 0.05 if key.endswith("bias") else 0.25)
    folder = DATA / name
    folder.mkdir(exist_ok=True)
    if name == "tiny_llama":
        model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="70KB")
    else:
        model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    if name in ("tiny_gpt2", "tiny_llama"):
        shutil.copyfile(TOKENIZER, folder / "tokenizer.json")
    return folder


def gradient_norms(model: Any) -> dict[str, float]:
    """By the names in the model's files, where each expert has tensors of its own."""
    gradients = {key: p.grad for key, p in model.named_parameters()}
    if hasattr(model.config, "num_experts_per_tok"):
        with tempfile.TemporaryDirectory() as scratch:
            model.save_pretrained(scratch, state_dict=gradients)
            gradients = load_file(Path(scratch, "model.safetensors"))
    return {key: gradient.norm().item() for key, gradient in gradients.items()}


def record(source: str, tokenizer: Tokenizer, stride: int, gradients: bool) -> dict[str, Any]:
    """The f32 answers of one model, with every `stride`th logit of each position."""
    model: Any = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()
    prompt = tokenizer.encode(PROMPT).ids
    inputs = torch.tensor([prompt])
    with torch.no_grad():
        logits = model(inputs).logits[0, :, ::stride]
        whole = model.generate(
            inputs, do_sample=False, max_new_tokens=NEW_TOKENS, eos_token_id=None
        )
    ids = whole[0, len(prompt) :].tolist()
    answers = {
        "prompt": PROMPT,
        "prompt_ids": prompt,
        "ids": ids,
        "text": tokenizer.decode(ids, skip_special_tokens=False),
        "parameters": model.num_parameters(),
        "stride": stride,
        "logits": [round(value, 5) for value in logits.flatten().tolist()],
    }
    if gradients:
        batch = torch.randint(331, (3, 8), generator=torch.Generator().manual_seed(2))
        scores = model(batch[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(scores.flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        answers["inputs"] = batch[:, :-1].flatten().tolist()
        answers["targets"] = batch[:, 1:].flatten().tolist()
        answers["loss"] = loss.item()
        answers["grad_norms"] = gradient_norms(model)
    return answers


def record_prompts(
    source: str, prompts: list[list[int]], tokens: int, penalty: float = 1.0
) -> list[list[int]]:
    """The greedy tokens that each prompt gets alone."""
    model: Any = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()
    settings = {
        "do_sample": False,
        "max_new_tokens": tokens,
        "eos_token_id": None,
        "repetition_penalty": penalty,
    }
    rows = (torch.tensor([prompt]) for prompt in prompts)
    return [
        model.generate(row, attention_mask=torch.ones_like(row), **settings)[0, -tokens:].tolist()
        for row in rows
    ]


def record_tiny_batches() -> dict[str, Any]:
    generator = torch.Generator().manual_seed(3)
    prompts = [torch.randint(330, (n,), generator=generator).tolist() for n in BATCH_LENGTHS]
    penalized = record_prompts(str(DATA / "tiny_qwen3"), prompts, 8, penalty=1.3)
    return {"prompts": prompts, "penalized": penalized} | {
        name: record_prompts(str(DATA / name), prompts, 8) for name in TINY
    }


def record_real_batch(model: str, tokenizer: Tokenizer) -> dict[str, Any]:
    lines = (DATA / "prompts/prompts.txt").read_text().splitlines()
    prompts = [tokenizer.encode(line).ids for line in lines]
    return {"prompt_ids": prompts, "ids": record_prompts(model, prompts, NEW_TOKENS)}


def record_variant(name: str, tokenizer: Tokenizer) -> dict[str, Any]:
    """own_head stores a head that differs from the tied embedding in its last element alone."""
    model, keys = VARIANTS[name]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(DATA / model, Path(scratch, model)))
        config = json.loads((folder / "config.json").read_text())
        absent = [*keys.get("absent", []), "absent"]
        kept = {key: value for key, value in (config | keys).items() if key not in absent}
        (folder / "config.json").write_text(json.dumps(kept))
        if name == "own_head":
            weights = load_file(folder / "model.safetensors")
            weights["lm_head.weight"] = weights["transformer.wte.weight"].clone()
            weights["lm_head.weight"][-1, -1] = 3
            save_file(weights, folder / "model.safetensors", {"format": "pt"})
        answers = record(str(folder), tokenizer, stride=55, gradients=True)
    norms = answers["grad_norms"].items()
    answers["grad_norms"] = {key: norm for key, norm in norms if "embed" in key or "wte" in key}
    return {"model": model, "keys": keys} | answers


def save(name: str, answers: dict[str, Any]) -> None:
    ANSWERS.mkdir(parents=True, exist_ok=True)
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items())
    (ANSWERS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", action="store_true", help="record the hub's models")
    if parser.parse_args().real:
        for name, model in REAL.items():
            tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
            save(name, record(model, tokenizer, stride=499, gradients=False))
            if name == "smollm2":
                save("smollm2_batch", record_real_batch(model, tokenizer))
    else:
        tokenizer = Tokenizer.from_file(str(TOKENIZER))
        for name in TINY:
            save(name, record(str(make_tiny(name)), tokenizer, stride=5, gradients=True))
        save("variants", {name: record_variant(name, tokenizer) for name in VARIANTS})
        save("batches", record_tiny_batches())


if __name__ == "__main__":
    main()
