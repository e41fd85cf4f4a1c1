"""Records the ids of transformers' chat templates, for tests/models/tokenizer.

It uses the small tokenizers that record_tokenizers.py has made. The templates come from the folder
trl/chat_templates of TRL 1.21's wheel, which holds those of many models.
"""

import argparse
import hashlib
import json
import random
import re
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from record_tokenizers import FAST, HUB_MODELS, ROOT, auto_tokenizer
from transformers import AutoTokenizer

ANSWERS = ROOT / "tests/models/tokenizer/answers"

# Names in TRL's folder, with the small tokenizer that stands in for the model's.
CHATML = ["smollm2", "qwen2", "qwen2_base", "qwen2_5", "qwen2_5_v2", "qwen2_5_base", "qwen3"]
CHATML += ["qwen3_v2", "qwen3_instruct_2507", "qwen3_instruct_2507_v2", "qwen3_thinking_2507"]
TEMPLATES = dict.fromkeys(CHATML, "qwen_form")
TEMPLATES |= {"gemma": "gemma_form", "gemma3": "gemma_form"}
TEMPLATES |= dict.fromkeys(["llama3", "mistral", "mistral_7b_v0_3"], "mistral_form")
CHATS = [
    [("user", "Why?")],
    [("system", " Be brief. "), ("user", "\x1c Why?\n"), ("assistant", "\n So. "), ("user", "é")],
    [("system", ""), ("user", ""), ("assistant", "<think>\nHm.\n</think>\n\nYes")],
    [("user", "a"), ("assistant", "x</think>\nb"), ("user", "c"), ("assistant", "\nd")],
    [("user", "a"), ("user", "b"), ("system", "c"), ("assistant", "d"), ("assistant", "")],
]
CHAT_FRAGMENTS = ["<think>", "</think>", "\n", " ", "the", "<tool_response>", "</tool_response>"]


def random_chat(rng: random.Random) -> list[tuple[str, str]]:
    roles = (["user", "assistant"] * 3)[: rng.randrange(1, 7)]
    if rng.random() < 0.2:
        rng.shuffle(roles)
    roles = ["system"] * rng.randrange(2) + roles
    return [(role, "".join(rng.choices(CHAT_FRAGMENTS, k=rng.randrange(6)))) for role in roles]


def chat_answers(
    loaded: Any, chats: list[list[tuple[str, str]]], marked: str | None = None
) -> list[dict[str, Any]]:
    """`marked` is the same template with the assistant's parts marked, which gives their mask."""
    cases = []
    for chat in chats:
        messages = [{"role": role, "content": content} for role, content in chat]
        prompt = chat[-1][0] != "assistant"
        case: dict[str, Any] = {"messages": messages, "generation_prompt": prompt}
        try:
            case["ids"] = loaded.apply_chat_template(
                messages, add_generation_prompt=prompt
            ).input_ids
        except TemplateError:
            case["refused"] = True
        if marked and not prompt:
            case["from_assistant"] = loaded.apply_chat_template(
                messages, chat_template=marked, return_assistant_tokens_mask=True
            ).assistant_masks
        cases.append(case)
    return cases


def template_answers(folder: Path, chats: list[list[tuple[str, str]]]) -> list[dict[str, Any]]:
    """The templates are other people's work, so only their signatures are recorded."""
    lines = []
    for name, form in TEMPLATES.items():
        text = (folder / f"{name}.jinja").read_text()
        tokens = ("<bos>", "<eos>") if form == "gemma_form" else ("<s>", "</s>")
        config = FAST | {"bos_token": tokens[0], "eos_token": tokens[1]}
        loaded = auto_tokenizer(
            ANSWERS / f"{form}.tokenizer.json", {"tokenizer_config.json": config}
        )
        loaded.chat_template = text
        opening = loaded.apply_chat_template([{"role": "user", "content": ""}], tokenize=False)
        system = re.match(r"<\|im_start\|>system\n(.+?)<\|im_end\|>", opening)
        masked = text.replace(system[1], "\0") if system else text
        line: dict[str, Any] = {"name": name, "tokenizer": form, "config": config}
        line["hash"] = hashlib.sha256(masked.removesuffix("\n").encode()).hexdigest()
        marked = (folder / f"{name}_training.jinja").read_text() if name == "qwen2_5" else None
        cases = chat_answers(loaded, chats, marked)
        lines.append(line | {"default_system": system and system[1], "cases": cases})
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", type=Path, help="TRL's folder of chat templates")
    parser.add_argument("--random", type=int, default=1, help="random chats for each template")
    parser.add_argument("--out", type=Path, default=ANSWERS)
    options = parser.parse_args()

    rng = random.Random(0)
    chats = CHATS + [random_chat(rng) for _ in range(options.random)]
    marked = (options.templates / "smollm2_training.jinja").read_text()
    smollm2 = AutoTokenizer.from_pretrained(HUB_MODELS["smollm2"])
    for name, lines in (
        ("chat_templates", template_answers(options.templates, chats)),
        ("smollm2_chats", chat_answers(smollm2, chats, marked)),
    ):
        (options.out / f"{name}.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))


if __name__ == "__main__":
    main()
