"""Made-up files in the sources' exact layouts, and tiny untrained encoders, for the miniature."""

import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fairsure.paper.datasets import MADE_UP_UNIT
from fairsure.paper.layouts import DEEPMOJI_WIDTH, MOJI_CELLS, PROFESSIONS

TOPICS = [f"topic{number}" for number in range(28)]
MOODS = {"happy": ["yay", "sunny", "win"], "sad": ["alas", "rain", "loss"]}
MARKERS = {"AAE": "north", "SAE": "south", 0: "he", 1: "she"}
FILLER = [f"word{number}" for number in range(30)]
FOREIGN = [f"other{number}" for number in range(30)]
BIOS_ROWS = {"train": 4000, "dev": 1000, "test": 1600}
OOD_ROWS = 40


def write_sources(folder: Path) -> None:
    rng = np.random.default_rng(0)

    def text(marker: str, right: list[str], anything: list[str]) -> str:
        clues = [rng.choice(right if rng.random() < 0.6 else anything) for _ in range(3)]
        return " ".join([marker, *clues, *rng.choice(FILLER, rng.integers(1, 6))])

    def foreign() -> list[str]:
        return [" ".join(rng.choice(FOREIGN + FILLER, 8)) for _ in range(OOD_ROWS)]

    def put(name: str, content: bytes | dict | np.ndarray) -> None:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif isinstance(content, dict):
            pq.write_table(pa.table(content), path)
        else:
            np.save(path, content)

    used = [TOPICS[job] for job in PROFESSIONS]
    for split, size in BIOS_ROWS.items():
        jobs = rng.choice([*PROFESSIONS, 0], size)
        genders = (rng.random(size) < np.where(jobs % 2, 0.75, 0.25)).astype(int)
        texts = [
            text(MARKERS[g], [TOPICS[job]], used) for job, g in zip(jobs, genders, strict=True)
        ]
        columns = {"hard_text": texts, "profession": jobs, "gender": genders}
        put(f"bios_hub/data/{split}-00000-of-00001-0000.parquet", columns)
        people = [
            {"hard_text": bio, "p": PROFESSIONS.get(job, "accountant"), "g": "mf"[g], "start": 0}
            for bio, job, g in zip(texts, jobs, genders, strict=True)
        ]
        put(f"bios/{split}.pickle", pickle.dumps(people, protocol=3))
    size, moods = 22 * MADE_UP_UNIT, MOODS["happy"] + MOODS["sad"]
    for cell, (mood, dialect) in MOJI_CELLS.items():
        lines = [text(MARKERS[dialect], MOODS[mood], moods).encode() for _ in range(size)]
        put(f"moji/{cell}_text", b"\n".join([b"not UTF-8: \xff", b"", *lines]) + b"\n")
        values = rng.normal(0, 0.02, (size, DEEPMOJI_WIDTH))
        values[:, 0] += rng.normal(1 if mood == "happy" else -1, 1, size)
        values[:, 1] += rng.normal(1 if dialect == "AAE" else -1, 0.7, size)
        put(f"deepmoji/{cell}.npy", values.astype(np.float32))
    put("imdb/plain_text/test-00000-of-00001.parquet", {"text": foreign()})
    put("sst2/data/validation-00000-of-00001.parquet", {"sentence": foreign()})
    pairs = [{"de": "erfunden", "en": english} for english in foreign()]
    put("wmt16/de-en/test-00000-of-00001.parquet", {"translation": pairs})
    put("trec/test.jsonl", "".join(json.dumps({"text": t}) + "\n" for t in foreign()).encode())
    for number, post in enumerate(foreign()):
        put(
            f"20newsgroups/20news-bydate-test/made.up/{number}",
            f"Subject: made up\n\n{post}".encode(),
        )


def write_encoders(folder: Path) -> None:
    """A BERT and a RoBERTa with random weights, over the made-up words."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    words = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *TOPICS, *FILLER, *FOREIGN]
    words += [*MARKERS.values(), *MOODS["happy"], *MOODS["sad"]]
    tokenizer = transformers.BertTokenizer(vocab={word: code for code, word in enumerate(words)})
    for kind in ("bert", "roberta"):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(
            kind,
            vocab_size=len(words),
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=2,
            num_attention_heads=2,
            max_position_embeddings=130,
            pad_token_id=1,
            initializer_range=0.1,
        )
        transformers.AutoModel.from_config(config).save_pretrained(folder / kind)
        tokenizer.save_pretrained(folder / kind)
