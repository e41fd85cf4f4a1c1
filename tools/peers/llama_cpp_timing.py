"""Times llama.cpp on a model's f32 weights, with two threads, and prints the seconds as JSON.

    llama_cpp_timing.py MODEL NEW_TOKENS [LONG_PROMPT ROWS SHORT_PROMPT]

MODEL is GPT-2 or a Llama. Each figure is the best over llama.cpp's settings of attention. The key
and value cache has llama.cpp's default type, which is f16.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import AutoConfig


def write_gguf(model: str, path: str) -> None:
    """Rotary's pairs are left in transformers' order, which changes results but not speed."""
    config = AutoConfig.from_pretrained(model)
    is_gpt2 = config.model_type == "gpt2"
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    if is_gpt2:
        writer.add_feed_forward_length(4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")  # The benchmarks feed ids.
    family = gguf.MODEL_ARCH.GPT2 if is_gpt2 else gguf.MODEL_ARCH.LLAMA
    names = gguf.get_tensor_name_map(family, config.num_hidden_layers)
    for name, tensor in load_file(hf_hub_download(model, "model.safetensors")).items():
        if name.endswith((".attn.bias", ".attn.masked_bias")):
            continue
        if name.startswith("h.") and tensor.ndim == 2:
            tensor = tensor.T.contiguous()
        stored = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(stored, tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run(program: str, path: str, flags: str) -> str:
    command = [str(Path(sys.executable).with_name(program)), "--model", path, "-t", "2"]
    done = subprocess.run(command + flags.split(), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr[-2000:])
    return done.stdout


def token_seconds(path: str, flags: str) -> float:
    runs = json.loads(run("llama-bench", path, f"{flags} -r 2 -fa 0,1 -o json"))
    return 1 / max(rate for one in runs for rate in one["samples_ts"])


def batch_step_seconds(path: str, rows: str, prompt: str, tokens: str) -> float:
    flags = f"-npl {rows} -npp {prompt} -ntg {tokens} -c 4096 --output-format jsonl"
    outputs = [run("llama-batched-bench", path, f"{flags} -fa {fused}") for fused in ("on", "off")]
    lines = [line for text in outputs for line in text.splitlines() if line.startswith("{")]
    return min(json.loads(line)["t_tg"] for line in lines) / int(tokens)


def main() -> None:
    model, tokens, *more = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.gguf"
        write_gguf(model, path)
        if not more:
            print(json.dumps({"decode": token_seconds(path, f"-p 0 -n {tokens} -mmp 0,1")}))
            return
        context, rows, prompt = more
        seconds = {
            "prompt": int(context) * token_seconds(path, f"-p {context} -n 0"),
            "decode": token_seconds(path, f"-p 0 -n {tokens} -d {context}"),
            "batch": batch_step_seconds(path, rows, prompt, tokens),
        }
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
