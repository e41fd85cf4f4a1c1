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
import unicodedata
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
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

# These are for the tokenizers that normalize, mark spaces or strip them.
MORE_TEXTS = [
    " The end<s> of</s>it <s><s>  a▁b ▁ <0x41>",
    "<start_of_turn>user\n\n\n  hi<end_of_turn>\n<bos> [INST] a [/INST]<think>",
    "a <l> b <r>\u3000 c<w> <w> _<w> <both>\n\n <r> \n\n<l> two words",
    "\u1112\u1161\u11ab \uac00\u11a7 \u212b ﬁ q\u0307\u0323 \u0344 \u0958 \u0b47\u0b3e",
    # Unicode has added or changed these since the library's tables were made.
    "\U00011935\U00011930 \U00011938 \u32ff a\u1df6\u0323 a\u061db\u2e43c\u166d\U000111c9d",
]
MORE_FRAGMENTS = FRAGMENTS + ["<s>", "</s>", "<bos>", "<l>", "<r>", "<w>", "<both>", "▁", "\n\n"]
MORE_FRAGMENTS += ["\u0301", "\u0323", "\u0345", "\u1100", "\u1161", "\u11a8", "e", ",", "東", "ﬁ"]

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
LLAMA, GEMMA = {"tokenizer_class": "LlamaTokenizerFast"}, {"tokenizer_class": "GemmaTokenizer"}
STRIPPING = {"content": "<new>", "lstrip": True, "rstrip": True, "normalized": True}
STRIP_END = {"added_tokens_decoder": {"2": {"content": "</s>", "special": True, "rstrip": True}}}
CLASS_TEXTS = [" The end</s> of<s>it  <new> e\u0301 2024 東😀", "a<bos> <mask><|endoftext|> b<pad>"]
# A class's own steps must be those of the file, because weft follows the file where they differ.
SETTINGS += [
    ("mistral_form", "llama", LLAMA | {"add_bos_token": False, "legacy": None}, {}),
    ("mistral_form", "llama", LLAMA | {"add_prefix_space": True}, {}),
    ("mistral_form", "llama", LLAMA | {"pad_token": STRIPPING | {"__type": "AddedToken"}}, {}),
    ("llama2_form", "llama", {}, {"special_tokens_map.json": {"pad_token": STRIPPING}}),
    ("llama2_form", "llama", FAST | STRIP_END, {}),
    ("llama2_form", "mistral", LLAMA | {"legacy": False}, {}),
    ("mistral_form", "mistral", LLAMA | {"legacy": True, "add_prefix_space": False}, {}),
    ("gemma_form", "gemma3_text", GEMMA | {"add_bos_token": True}, {}),
    ("gemma_form", "gemma3", {"split_special_tokens": True}, {}),
    ("qwen_form", "qwen3", {"tokenizer_class": "Qwen2Tokenizer", "unk_token": None}, {}),
    ("qwen_form", "qwen2", {"pad_token": STRIPPING | {"__type": "AddedToken"}}, {}),
    ("llama3_form", "qwen3", FAST, {}),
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


def qwen_form() -> Tokenizer:
    split = pre.Split(Regex(LLAMA3_WORDS.replace("{1,3}", "")), "isolated")
    words = pre.Sequence([split, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    tokenizer = train(words, 340)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(t, normalized=False) for t in ("<think>", "</think>")])
    return tokenizer


def sentencepiece_form(
    special: list[str], first: str, strip: bool, gaps: bool = False
) -> Tokenizer:
    """As a converted SentencePiece model has them, the merges are all ways to halve each token."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=150, show_progress=False)
    trained.train_from_iterator(CORPUS.splitlines(), trainer)
    learned = trained.get_vocab()
    pieces = [*sorted(learned, key=learned.__getitem__), "▁▁", "▁▁▁", "▁▁▁▁", ".▁", "e▁the"]
    single_bytes = [f"<0x{byte:02X}>" for byte in range(256) if not gaps or byte % 7]
    vocab = {token: i for i, token in enumerate(special + single_bytes + pieces)}
    halves = [(piece[:i], piece[i:]) for piece in pieces for i in range(1, len(piece))]
    merges = [(left, right) for left, right in halves if left in vocab and right in vocab]
    model = models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(model)
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{first} $A", special_tokens=[(first, vocab[first])]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * strip)
    return tokenizer


def llama2_form() -> Tokenizer:
    tokenizer = sentencepiece_form(["<unk>", "<s>", "</s>"], "<s>", strip=True)
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


def mistral_form() -> Tokenizer:
    tokenizer = sentencepiece_form(["<unk>", "<s>", "</s>", "[INST]", "[/INST]"], "<s>", strip=True)
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


def gemma_form() -> Tokenizer:
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"]
    tokenizer = sentencepiece_form(special, "<bos>", strip=False)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    plain = ["<mask>", "\n", "\n\n", "\n\n\n", "▁▁", "▁▁▁"]
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in plain])
    return tokenizer


def stripping_form() -> Tokenizer:
    """Added tokens with each option, and a vocabulary that lacks some bytes."""
    tokenizer = sentencepiece_form(["<unk>", "<s>", "</s>"], "<s>", strip=True, gaps=True)
    tokenizer.pre_tokenizer = pre.Sequence([pre.Punctuation(), pre.Metaspace()])
    tokenizer.add_special_tokens([AddedToken("<both>", lstrip=True, rstrip=True)])
    tokenizer.add_tokens(
        [
            AddedToken("<l>", lstrip=True),
            AddedToken("<r>", rstrip=True, normalized=False),
            AddedToken("<w>", single_word=True),
            AddedToken("two words"),
            AddedToken("\n\n", rstrip=True, normalized=False),
        ]
    )
    return tokenizer


def random_sections(rng: random.Random) -> dict[str, Any]:
    """Steps and options in the file's own form, to put in place of those of stripping_form."""

    def flag() -> bool:
        return rng.random() < 0.5

    def some(key: str, steps: list[dict[str, Any]]) -> dict[str, Any]:
        return {"type": "Sequence", key: rng.sample(steps, rng.randrange(4))}

    def replace(kind: str, pattern: str, content: str) -> dict[str, Any]:
        return {"type": "Replace", "pattern": {kind: pattern}, "content": content}

    def strip() -> dict[str, Any]:
        return {"type": "Strip", "content": " ", "start": rng.randrange(3), "stop": 0}

    behaviors = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
    metaspace: dict[str, Any] = {"type": "Metaspace", "replacement": "▁"}
    scheme = {"prepend_scheme": rng.choice(["first", "first", "always", "never"]), "split": flag()}
    metaspace |= scheme if rng.random() < 0.8 else {"add_prefix_space": True}
    pattern = rng.choice([{"String": " "}, {"String": "▁"}, {"Regex": r"\s+|e"}])
    normalizer = [{"type": form} for form in ("NFC", "NFD", "NFKC", "NFKD")]
    normalizer += [{"type": "Prepend", "prepend": "▁"}, replace("String", " ", "▁")]
    normalizer += [replace("Regex", " {2,}", " "), replace("String", "e", "")]
    pre_tokenizer = [
        metaspace,
        {"type": "Digits", "individual_digits": flag()},
        {"type": "Punctuation", "behavior": rng.choice(behaviors)},
        {"type": "Split", "pattern": pattern, "behavior": rng.choice(behaviors), "invert": flag()},
    ]
    decoder = some(
        "decoders", [metaspace, replace("String", "▁", " "), {"type": "ByteFallback"}, strip()]
    )
    decoder["decoders"] += [{"type": "Fuse"}, strip()] * flag()
    options = {key: flag() for key in ("byte_fallback", "fuse_unk", "ignore_merges")}
    return {
        "normalizer": some("normalizers", normalizer),
        "pre_tokenizer": some("pretokenizers", pre_tokenizer),
        "decoder": decoder if rng.random() < 0.9 else None,
        "model": options | {"unk_token": rng.choice(["<unk>", "<unk>", None])},
    }


def is_character(code: int) -> bool:
    return not 0xD800 <= code <= 0xDFFF


def random_text(rng: random.Random, fragments: list[str]) -> str:
    if rng.random() < 0.1:
        return "".join(rng.choices("theina", k=rng.randrange(100, 300)))
    pieces = []
    for _ in range(rng.randrange(16)):
        code = rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x20000, 0x110000]))
        pieces.append(chr(code) if is_character(code) else "")
        pieces += rng.choices(fragments, k=rng.randrange(3))
    return "".join(pieces)


def sweep(pattern: str = "{0}'s  {0}2024") -> list[str]:
    """Every character of the planes in use, and its decomposition, placed in `pattern`."""
    codes = [*filter(is_character, range(0x33500)), *range(0xE0000, 0xE0200)]
    texts = [pattern.format(c, unicodedata.normalize("NFD", c)) for c in map(chr, codes)]
    return ["".join(texts[i : i + 32]) for i in range(0, len(texts), 32)]


def answers(tokenizer: Tokenizer, texts: list[str], rng: random.Random) -> list[dict[str, Any]]:
    cases: list[dict[str, Any]] = [{"text": t, "ids": tokenizer.encode(t).ids} for t in texts]
    size = tokenizer.get_vocab_size()
    for _ in range(min(len(texts) // 4, 2000)):
        # Single bytes make broken UTF-8, and the last ids are special or unused.
        ids = [rng.randrange(rng.choice([256, size])) for _ in range(10)]
        ids.insert(rng.randrange(10), size - rng.randrange(2))
        decoded = tokenizer.decode(ids, skip_special_tokens=False)
        cases.append({"ids": ids, "decoded": decoded, "plain": tokenizer.decode(ids)})
    return cases


def round_trips(tokenizer: Tokenizer, texts: list[str]) -> list[dict[str, Any]]:
    """Random ids seldom make a run of byte tokens that is good UTF-8, as these do."""
    encoded = [tokenizer.encode(text).ids for text in texts]
    return [
        {"ids": ids, "decoded": tokenizer.decode(ids, False), "plain": tokenizer.decode(ids)}
        for ids in encoded
    ]


def steps_answers(
    files: dict[str, Path | str], count: int, swept: bool, rng: random.Random
) -> list[dict[str, Any]]:
    runs = []
    for _ in range(count):
        texts = [rng.choice(MORE_TEXTS)] + [random_text(rng, MORE_FRAGMENTS)[:40] for _ in range(3)]
        runs.append(("stripping_form", random_sections(rng), texts))
    both_ends = {"type": "Strip", "content": "▁", "start": 1, "stop": 2}
    decoder = {"type": "Sequence", "decoders": [{"type": "Fuse"}, both_ends]}
    runs.append(("llama2_form", {"decoder": decoder}, [" the  end     "]))
    if swept:
        for form in ("NFC", "NFD", "NFKC", "NFKD"):
            texts = sweep("a\u0345{0}\u0334 {1}\uac00{0}")
            runs.append(("llama2_form", {"normalizer": {"type": form}}, texts))
        no_punctuation = {"pre_tokenizer": {"type": "Punctuation", "behavior": "Removed"}}
        runs.append(("llama2_form", no_punctuation, sweep("{0}")))
        runs.append(("stripping_form", {}, sweep("{0}<w> {0}<both>")))
    lines = []
    for name, sections, texts in runs:
        file = json.loads(Path(files[name]).read_text())
        file |= sections | {"model": file["model"] | sections.get("model", {})}
        tokenizer = Tokenizer.from_str(json.dumps(file))
        cases = answers(tokenizer, texts, rng) + round_trips(tokenizer, texts[:1])
        for i in range(0, len(cases), 1000):
            lines.append({"tokenizer": name, "sections": sections, "cases": cases[i : i + 1000]})
    return lines


def auto_tokenizer(tokenizer: Path | str, files: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(tokenizer, Path(folder, "tokenizer.json"))
        for name, contents in files.items():
            Path(folder, name).write_text(json.dumps(contents))
        return AutoTokenizer.from_pretrained(folder)


def published_settings(
    files: dict[str, Path | str],
) -> list[tuple[str, str, dict[str, Any], dict[str, Any]]]:
    """Published models repeat all their added tokens in tokenizer_config.json."""

    def listed(name: str) -> dict[str, Any]:
        tokens = json.loads(Path(files[name]).read_text())["added_tokens"]
        return {"added_tokens_decoder": {str(token.pop("id")): token for token in tokens}}

    models_and_classes = [
        ("qwen_form", "qwen3", {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>"}),
        ("llama2_form", "mistral", LLAMA),
        ("mistral_form", "mistral", LLAMA),
        ("gemma_form", "gemma3_text", GEMMA),
        ("stripping_form", "llama", FAST),
    ]
    return [(name, kind, config | listed(name), {}) for name, kind, config in models_and_classes]


def settings_answers(loaded: Any, texts: list[str]) -> list[dict[str, Any]]:
    return [
        {"text": text, "ids": ids, "plain": loaded.decode(ids, skip_special_tokens=True)}
        for text, ids in zip(texts, loaded(texts).input_ids, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random", type=int, default=20, help="random texts per tokenizer")
    parser.add_argument("--sweep", action="store_true", help="add every character")
    parser.add_argument("--out", type=Path, default=ROOT / "tests/models/tokenizer/answers")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    def write(name: str, lines: list[dict[str, Any]]) -> None:
        (options.out / f"{name}.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))

    tiny().save(str(TINY), pretty=False)
    files: dict[str, Path | str] = {"tiny": TINY}
    families = (qwen_form, llama2_form, mistral_form, gemma_form, stripping_form)
    for make in (llama3_form, other_options, *families):
        files[make.__name__] = options.out / f"{make.__name__}.tokenizer.json"
        make().save(str(files[make.__name__]), pretty=False)
    for name, model in HUB_MODELS.items():
        files[name] = hf_hub_download(model, "tokenizer.json")

    rng = random.Random(0)
    texts = TEXTS + [random_text(rng, FRAGMENTS) for _ in range(options.random)]
    for name in ("tiny", "llama3_form", "other_options", *HUB_MODELS):
        swept = sweep() if options.sweep and name in ("llama3_form", "smollm2") else []
        write(name, answers(Tokenizer.from_file(str(files[name])), texts + swept, rng))
    texts = TEXTS + MORE_TEXTS + [random_text(rng, MORE_FRAGMENTS) for _ in range(options.random)]
    for make in families:
        tokenizer = make()
        write(make.__name__, answers(tokenizer, texts, rng) + round_trips(tokenizer, texts[::5]))
    write("steps", steps_answers(files, 20 + options.random, options.sweep, rng))

    lines = []
    for name, model_type, config, others in SETTINGS + published_settings(files):
        beside = {"config.json": {"model_type": model_type}, "tokenizer_config.json": config}
        beside |= others
        loaded = auto_tokenizer(files[name], beside)
        more = CLASS_TEXTS + MORE_TEXTS[1:3] + texts[::-1][: options.random // 20]
        cases = settings_answers(loaded, SETTINGS_TEXTS + more * name.endswith("_form"))
        lines.append({"tokenizer": name, "files": beside, "cases": cases})
    write("settings", lines)


if __name__ == "__main__":
    main()
