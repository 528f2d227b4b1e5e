"""Generate small files in the formats of the real data sets, and tiny untrained text encoders.

With them the whole reproduction of Kuzmin et al. (2023) can run in minutes and with no network. A
generated text has a word that reveals its author's group, noisy clues to its class, and filler. The
real data sets are these:

- *Bios* is biographies, labelled by profession and grouped by gender. It has two versions: pickle
  files, and parquet files on the Hugging Face Hub.
- *Moji* is tweets, labelled by mood and grouped by dialect: African American English (AAE) or
  Standard American English (SAE). It has one file for each *cell*, which is the rows of one class
  in one group. "deepmoji" is the same task as feature vectors.
- Five unrelated sets of texts serve as out-of-distribution (OOD) rows.

`PROFESSIONS` maps the Hub's integer code of each profession that the paper keeps to its name.
`MOJI_CELLS` maps each cell's name to its mood and dialect. A cell's splits are cut from
`MOJI_BLOCKS` equal blocks of rows. `DEEPMOJI_WIDTH` is the length of a feature vector.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fairsure.paper.datasets import MOJI_BLOCKS, SYNTHETIC_MOJI_BLOCK_ROWS
from fairsure.paper.layouts import DEEPMOJI_WIDTH, MOJI_CELLS, PROFESSIONS

TOPICS = [f"topic{number}" for number in range(28)]  # a clue word for each profession's code
MOOD_WORDS = {"happy": ["yay", "sunny", "win"], "sad": ["alas", "rain", "loss"]}
DIALECT_WORDS = {"AAE": "north", "SAE": "south"}
GENDER_WORDS = ["he", "she"]  # by the Hub's code for the gender
FILLER = [f"word{number}" for number in range(30)]  # words that say nothing about class or group
OOD_WORDS = [f"other{number}" for number in range(30)]  # words that only OOD texts have
TRUE_CLUE_PROBABILITY = 0.6  # otherwise a clue is drawn from the words of all classes
UNUSED_PROFESSION_CODE = 0  # a profession that the paper drops, so that loading has rows to drop
BIOS_ROWS = {"train": 4000, "dev": 1000, "test": 1600}
OOD_ROWS = 40


def write_sources(folder: Path) -> None:
    """Write a generated version of every source data set into its own subfolder.

    The seed is fixed, so the files are always the same.
    """
    rng = np.random.default_rng(0)
    _write_bios(folder, rng)
    _write_moji(folder, rng)
    _write_ood_sets(folder, rng)


def _write_bios(folder: Path, rng: np.random.Generator) -> None:
    """Write the same biographies in both formats of Bios. Each profession is skewed by gender.

    Professions with an odd code are 75% female, and the others 25%. The folder "bios_hub" gets the
    Hub's version, and "dev" is the validation split. In both formats, "hard_text" is the biography.
    In the pickles, "p" is the profession, "g" is the gender, and "start" is a field of the real
    files that is not read.
    """
    all_clues = [TOPICS[code] for code in PROFESSIONS]
    for split, n_rows in BIOS_ROWS.items():
        profession_codes = rng.choice([*PROFESSIONS, UNUSED_PROFESSION_CODE], n_rows)
        female_probability = np.where(profession_codes % 2, 0.75, 0.25)
        genders = (rng.random(n_rows) < female_probability).astype(int)
        texts = [
            _draw_text(rng, GENDER_WORDS[gender], [TOPICS[code]], all_clues)
            for code, gender in zip(profession_codes, genders, strict=True)
        ]
        columns = {"hard_text": texts, "profession": profession_codes, "gender": genders}
        _write_file(folder / f"bios_hub/data/{split}-00000-of-00001-0000.parquet", columns)
        people = [
            {
                "hard_text": text,
                "p": PROFESSIONS.get(code, "accountant"),
                "g": "f" if gender else "m",
                "start": 0,
            }
            for text, code, gender in zip(texts, profession_codes, genders, strict=True)
        ]
        _write_file(folder / f"bios/{split}.pickle", pickle.dumps(people, protocol=3))


def _write_moji(folder: Path, rng: np.random.Generator) -> None:
    """Write each Moji cell as texts and as feature vectors, with the rows that its splits need.

    A text file starts with a line that is not UTF-8 and an empty one, to exercise the loader. In
    the vectors, the first feature is a noisy sign of the mood, and the second of the dialect.
    """
    n_rows = MOJI_BLOCKS * SYNTHETIC_MOJI_BLOCK_ROWS
    all_clues = MOOD_WORDS["happy"] + MOOD_WORDS["sad"]
    for cell, (mood, dialect) in MOJI_CELLS.items():
        lines = [b"not UTF-8: \xff", b""]
        for _ in range(n_rows):
            text = _draw_text(rng, DIALECT_WORDS[dialect], MOOD_WORDS[mood], all_clues)
            lines.append(text.encode())
        _write_file(folder / f"moji/{cell}_text", b"\n".join(lines) + b"\n")
        features = rng.normal(0, 0.02, (n_rows, DEEPMOJI_WIDTH))
        features[:, 0] += rng.normal(1 if mood == "happy" else -1, 1, n_rows)
        features[:, 1] += rng.normal(1 if dialect == "AAE" else -1, 0.7, n_rows)
        _write_file(folder / f"deepmoji/{cell}.npy", features.astype(np.float32))


def _write_ood_sets(folder: Path, rng: np.random.Generator) -> None:
    """Write the OOD sets in the formats of IMDb, SST-2, WMT16, TREC and 20 Newsgroups.

    Those are film reviews, sentences from reviews, German–English translations, questions and forum
    posts. The German side ("de") is never read, and "erfunden" means "made up".
    """
    reviews = {"text": _draw_ood_texts(rng)}
    _write_file(folder / "imdb/plain_text/test-00000-of-00001.parquet", reviews)
    sentences = {"sentence": _draw_ood_texts(rng)}
    _write_file(folder / "sst2/data/validation-00000-of-00001.parquet", sentences)
    translations = [{"de": "erfunden", "en": english} for english in _draw_ood_texts(rng)]
    _write_file(folder / "wmt16/de-en/test-00000-of-00001.parquet", {"translation": translations})
    questions = "".join(json.dumps({"text": text}) + "\n" for text in _draw_ood_texts(rng))
    _write_file(folder / "trec/test.jsonl", questions.encode())
    for number, text in enumerate(_draw_ood_texts(rng)):
        post = f"Subject: made up\n\n{text}"
        _write_file(folder / f"20newsgroups/20news-bydate-test/made.up/{number}", post.encode())


def _draw_text(
    rng: np.random.Generator, group_word: str, class_clues: list[str], all_clues: list[str]
) -> str:
    """Draw a text of the group's word, three noisy clues to the class, and 1 to 5 filler words.

    `group_word` reveals the author's gender or dialect. A clue is one of `class_clues`, the words
    of the true class, with `TRUE_CLUE_PROBABILITY`, and otherwise one of `all_clues`.
    """
    words = [group_word]
    for _ in range(3):
        clues = class_clues if rng.random() < TRUE_CLUE_PROBABILITY else all_clues
        words.append(rng.choice(clues))
    words.extend(rng.choice(FILLER, rng.integers(1, 6)))
    return " ".join(words)


def _draw_ood_texts(rng: np.random.Generator) -> list[str]:
    """Draw the texts of one OOD set. Each has eight words, and no clue to a class or group."""
    return [" ".join(rng.choice(OOD_WORDS + FILLER, 8)) for _ in range(OOD_ROWS)]


def _write_file(path: Path, content: bytes | dict | np.ndarray) -> None:
    """Write bytes as they are, a dict of columns as parquet, or an array in NumPy's format."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif isinstance(content, dict):
        pq.write_table(pa.table(content), path)
    else:
        np.save(path, content)


def write_encoders(folder: Path) -> None:
    """Save a tiny BERT and RoBERTa with random weights, and a tokenizer for the generated words."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    words = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *TOPICS, *FILLER, *OOD_WORDS]
    words += [*DIALECT_WORDS.values(), *GENDER_WORDS, *MOOD_WORDS["happy"], *MOOD_WORDS["sad"]]
    tokenizer = transformers.BertTokenizer(vocab={word: code for code, word in enumerate(words)})
    for architecture in ("bert", "roberta"):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(
            architecture,
            vocab_size=len(words),
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=2,
            num_attention_heads=2,
            max_position_embeddings=130,
            pad_token_id=1,
            initializer_range=0.1,
        )
        transformers.AutoModel.from_config(config).save_pretrained(folder / architecture)
        tokenizer.save_pretrained(folder / architecture)
