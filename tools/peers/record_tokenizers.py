"""Records what Hugging Face's `tokenizers` makes of difficult texts, for tests/models/tokenizer.

With no options it trains tests/data/tiny_tokenizer and rewrites the answers beside the test,
those of transformers' AutoTokenizer with settings files included.
For a wider comparison, write many random cases elsewhere and point the test there:

    record_tokenizers.py --random 5000 --sweep --out /tmp/answers
    tools/bazel test //tests/models/tokenizer:all --test_env=WEFT_TOKENIZER_ANSWERS=/tmp/answers
"""

import argparse
import json
import random
import shutil
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    processors,
    trainers,
)
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

ROOT = Path(__file__).resolve().parents[2]
TINY = ROOT / "tests/data/tiny_tokenizer/tokenizer.json"
HUB_MODELS = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}

CORPUS = """The capital of France is Paris, and the capital of Italy is Rome.
A weaver passes the weft over and under the warp, and the cloth grows one row at a time.
She said that it's the thread we'll need; they're sure that there is more in the other room.
In 2024 the mill made 1024 rolls, and in 2025 it made 2048.    The rest is in the store.
Un café, deux cafés, un thé. 東京と京都。 The tensor is split over the ranks of the mesh.
"""

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

TEXTS = [
    "",
    " ",
    "The capital of France is",
    "it's IT'S we'LL they're 'tis o'\u017f ''s",
    "  two  spaces   \n\n\ttab \r\n end  ",
    "1234567 x²½ ٣٤ Ⅷ 3.14",
    "café cafe\u0301 東京 नमस्ते שלום Ġ",
    "👩\u200d👩\u200d👧 🇫🇷 \U0010ffff\ufffd",
    "a\u00a0 b\u180e c \u180e\u0085 d\u2028\u3000 e\ufeff \x1c\x1f f",
    "\x00\x04t\x06h\x7f",
    "a<|endoftext|> b<|endoftext|><|im_start|>user\n<|endoftext",
    "<|begin|><tag><tag>s the<tag>s x<|begin|> two words",
    "therestisintheotherroom" * 9,
    " " * 200 + "the" + "=" * 150,
]

FRAGMENTS = [" ", " ", "  ", "\n", "\r\n", "\t", "'s", "'LL", "'", "the", "in", "20", "7", "."]
FRAGMENTS += ["<|endoftext|>", "<|begin|>", "<tag>", "<|", "é", "\u00a0", "\u180e", "\u0085"]


SETTINGS_TEXTS = [
    "The capital<|endoftext|>of France",
    "<new>the<pad> <extra><new>s x<|begin|><tag><img>",
    "there in the other",
]
GPT2, FAST = {"tokenizer_class": "GPT2Tokenizer"}, {"tokenizer_class": "PreTrainedTokenizerFast"}
END = {"330": {"content": "<|endoftext|>", "special": True}}
NEW = {"331": {"content": "<new>", "special": False}}
OLDER_FILES = {
    "special_tokens_map.json": {
        "pad_token": {"content": "<pad>"},
        "additional_special_tokens": ["<extra>"],
    },
    "added_tokens.json": {"<pad>": 332, "<new>": 331},
}
# The tokenizer, the model's type, tokenizer_config.json and any other files.
SETTINGS: list[tuple[str, str, dict[str, Any], dict[str, Any]]] = [
    ("tiny", "gpt2", {"added_tokens_decoder": END | NEW}, {}),
    ("tiny", "llama", FAST | {"added_tokens_decoder": NEW}, {}),
    ("tiny", "llama", {"added_tokens_decoder": {"400": NEW["331"], "5": {"content": "<img>"}}}, {}),
    ("tiny", "gpt2", {"add_prefix_space": True}, {}),
    ("tiny", "llama", GPT2 | {"add_prefix_space": True}, {}),
    ("tiny", "llama", {"add_prefix_space": True}, {}),
    ("tiny", "gpt2", FAST | {"add_prefix_space": True}, {}),
    ("tiny", "gpt2", GPT2 | {"split_special_tokens": True, "added_tokens_decoder": END | NEW}, {}),
    ("other_options", "llama", FAST | {"split_special_tokens": True}, {}),
    ("tiny", "gpt2", {"img_token": "<img>", "pad_token": "<pad>", "unk_token": "the"}, {}),
    ("tiny", "gpt2", {"additional_special_tokens": ["<extra>", "<new>"], "sep_token": ""}, {}),
    ("tiny", "gpt2", {"extra_special_tokens": {"img_token": "<img>"}}, {}),
    ("tiny", "gpt2", {"eos_token": {"__type": "AddedToken", "content": "<new>"}}, {}),
    ("tiny", "gpt2", {"added_tokens_decoder": END | NEW, "pad_token": "<new>"}, {}),
    ("tiny", "gpt2", {}, OLDER_FILES),
    ("tiny", "gpt2", {"added_tokens_decoder": END}, OLDER_FILES),
    ("tiny", "gpt2", {"add_bos_token": True, "clean_up_tokenization_spaces": True}, {}),
    ("llama3_form", "gpt2", FAST | {"add_bos_token": False, "add_eos_token": True}, {}),
]


def train(words: pre.PreTokenizer, size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = words
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    return tokenizer


def tiny() -> Tokenizer:
    """GPT-2's form, with 331 tokens: a prime, so that no mesh divides it."""
    tokenizer = train(pre.ByteLevel(add_prefix_space=False), 330)
    tokenizer.add_special_tokens(["<|endoftext|>"])
    return tokenizer


def llama3_form() -> Tokenizer:
    """Split, ignore_merges and a first token. Its merges are shuffled, since in Llama 3's list
    a merge may come before those that make its halves."""
    split = pre.Split(Regex(LLAMA3_WORDS), "isolated")
    words = pre.Sequence([split, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    file = json.loads(train(words, 400).to_str())
    file["model"]["ignore_merges"] = True
    random.Random(0).shuffle(file["model"]["merges"])
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_special_tokens(["<|begin|>"])
    first = ("<|begin|>", tokenizer.token_to_id("<|begin|>"))
    template = processors.TemplateProcessing(single="<|begin|> $A", special_tokens=[first])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def other_options() -> Tokenizer:
    """A prefix space, runs of digits, a literal split, overlapping added tokens, a last token."""
    steps = [pre.Split(".", "isolated"), pre.Digits(), pre.ByteLevel(add_prefix_space=True)]
    tokenizer = train(pre.Sequence(steps), 300)
    tokenizer.add_tokens(["<tag>", "<tag>s", "x<|", AddedToken("two words", normalized=False)])
    tokenizer.add_special_tokens(["<|begin|>", "<|endoftext|>"])
    last = ("<|endoftext|>", tokenizer.token_to_id("<|endoftext|>"))
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A <|endoftext|>", special_tokens=[last]
    )
    return tokenizer


def is_character(code: int) -> bool:
    return not 0xD800 <= code <= 0xDFFF


def random_text(rng: random.Random) -> str:
    if rng.random() < 0.1:
        return "".join(rng.choices("theina", k=rng.randrange(100, 300)))
    pieces = []
    for _ in range(rng.randrange(16)):
        code = rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x20000, 0x110000]))
        pieces.append(chr(code) if is_character(code) else "")
        pieces += rng.choices(FRAGMENTS, k=rng.randrange(3))
    return "".join(pieces)


def sweep() -> list[str]:
    """Every character of the planes in use, placed so that its class changes the ids."""
    codes = [*filter(is_character, range(0x33500)), *range(0xE0000, 0xE0200)]
    texts = [f"{chr(code)}'s  {chr(code)}2024" for code in codes]
    return ["".join(texts[i : i + 32]) for i in range(0, len(texts), 32)]


def answers(path: Path | str, texts: list[str], rng: random.Random) -> list[dict[str, Any]]:
    tokenizer = Tokenizer.from_file(str(path))
    cases: list[dict[str, Any]] = [{"text": t, "ids": tokenizer.encode(t).ids} for t in texts]
    size = tokenizer.get_vocab_size()
    for _ in range(min(len(texts) // 4, 2000)):
        # Single bytes make broken UTF-8, and the last ids are special or unused.
        ids = [rng.randrange(rng.choice([256, size])) for _ in range(10)]
        ids.insert(rng.randrange(10), size - rng.randrange(2))
        decoded = tokenizer.decode(ids, skip_special_tokens=False)
        cases.append({"ids": ids, "decoded": decoded, "plain": tokenizer.decode(ids)})
    return cases


def settings_answers(tokenizer: Path | str, files: dict[str, Any]) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(tokenizer, Path(folder, "tokenizer.json"))
        for name, contents in files.items():
            Path(folder, name).write_text(json.dumps(contents))
        loaded: Any = AutoTokenizer.from_pretrained(folder)
    return [
        {"text": text, "ids": ids, "plain": loaded.decode(ids, skip_special_tokens=True)}
        for text, ids in zip(SETTINGS_TEXTS, loaded(SETTINGS_TEXTS).input_ids, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random", type=int, default=20, help="random texts per tokenizer")
    parser.add_argument("--sweep", action="store_true", help="add every character")
    parser.add_argument("--out", type=Path, default=ROOT / "tests/models/tokenizer/answers")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    tiny().save(str(TINY), pretty=False)
    files: dict[str, Path | str] = {"tiny": TINY}
    for make in (llama3_form, other_options):
        files[make.__name__] = options.out / f"{make.__name__}.tokenizer.json"
        make().save(str(files[make.__name__]), pretty=False)
    for name, model in HUB_MODELS.items():
        files[name] = hf_hub_download(model, "tokenizer.json")

    rng = random.Random(0)
    texts = TEXTS + [random_text(rng) for _ in range(options.random)]
    for name, path in files.items():
        swept = sweep() if options.sweep and name in ("llama3_form", "smollm2") else []
        lines = [json.dumps(case) + "\n" for case in answers(path, texts + swept, rng)]
        (options.out / f"{name}.jsonl").write_text("".join(lines))

    lines = []
    for name, model_type, config, others in SETTINGS:
        beside = {"config.json": {"model_type": model_type}, "tokenizer_config.json": config}
        beside |= others
        case = {"tokenizer": name, "files": beside, "cases": settings_answers(files[name], beside)}
        lines.append(json.dumps(case) + "\n")
    (options.out / "settings.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
