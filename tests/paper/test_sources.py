"""The loaders, on made-up files in the right layouts, from folders and a loopback server."""

import base64
import dataclasses
import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

from fairsure.common.errors import FairsureError
from fairsure.data import hub
from fairsure.paper import datasets, layouts, sources
from fairsure.paper.synthetic import write_sources
from fairsure.report.tables.published import locate_our_result, reproduction
from fairsure.report.views import Legend, Panel, SetupScope
from fairsure.results.gather import Results
from fairsure.store.files import checksum, write_json


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    write_sources(folder)
    return folder


def downloaded(name, made_up, folder):
    sums = sources.fetch(name, folder / "files", made_up / name, {}, is_synthetic=True)
    write_json(folder / "record.json", {"settings": {"source": name}, "checksums": sums})
    return folder


@pytest.mark.parametrize("name", ["bios", "bios_hub"])
def test_bios_is_cut_to_nine_professions_and_then_halved(name, made_up, tmp_path):
    data = datasets.labelled(downloaded(name, made_up, tmp_path), 1, True)
    given = pd.read_parquet(next(made_up.glob("bios_hub/data/dev-*"))).query("profession != 0")
    given, own = given[: len(given) // 2], (data.rows.split == "validation").to_numpy()
    assert data.values["text"].filter(own).to_pylist() == list(given.hard_text)
    assert list(data.rows.label[own] == "nurse") == list(given.profession == 13)
    assert list(data.rows.group[own] == "female") == list(given.gender == 1)


def test_moji_drops_bad_lines_first_and_skews_as_published(made_up, tmp_path):
    data = datasets.labelled(downloaded("moji", made_up, tmp_path), 1, True)
    rows = data.rows.assign(text=data.values["text"].to_pylist())
    natural = rows[rows.imbalanced].groupby(["split", "label", "group"]).size()
    assert list(natural["train"]) == [800, 200, 200, 800] and list(natural["test"]) == [
        40,
        10,
        10,
        40,
    ]
    lines = (made_up / "moji/pos_neg_text").read_bytes().split(b"\n")[1:]
    held_out = rows.query("split == 'validation' and label == 'happy' and group == 'SAE'")
    assert list(held_out.text) == [line.decode() for line in lines[800:840]]


def test_a_moji_cell_that_is_a_little_short_is_refused():
    cells = {cell: [b"x"] * 44_000 for cell in layouts.MOJI_CELLS} | {"neg_pos": [b"x"] * 43_930}
    with pytest.raises(FairsureError, match="neg_pos is truncated"):
        datasets._split_moji(cells, datasets.MOJI_BLOCK_ROWS)


def test_deepmoji_is_shuffled_as_the_authors_did(made_up, tmp_path):
    data = datasets.labelled(downloaded("deepmoji", made_up, tmp_path), 1, True)
    values = np.load(made_up / "deepmoji/neg_neg.npy")
    np.random.RandomState(2020).shuffle(values)
    np.testing.assert_array_equal(data.values["features"][-40:].to_pylist(), values[840:880])


@pytest.mark.parametrize("name", ["imdb", "20newsgroups", "trec", "sst2", "wmt16"])
def test_ood_sets_give_their_english_texts(name, made_up, tmp_path):
    texts = datasets.ood_texts(downloaded(name, made_up, tmp_path), 1)
    assert len(texts) == 40 and "other" in " ".join(texts)


@pytest.mark.parametrize("name", ["bios", "moji", "deepmoji", "trec"])
def test_a_copy_with_too_few_rows_is_caught(name, made_up, tmp_path):
    with pytest.raises(FairsureError, match="truncated or altered: .* rows, not"):
        sources.fetch(name, tmp_path, made_up / name, {})


def test_a_file_altered_after_its_download_is_caught(made_up, tmp_path):
    folder = downloaded("moji", made_up, tmp_path)
    (folder / "files/pos_pos_text").write_bytes(b"other\n" * 900)
    with pytest.raises(FairsureError, match="pos_pos_text is missing, truncated or damaged"):
        datasets.labelled(folder, 1, True)


@pytest.fixture
def server(made_up, tmp_path, monkeypatch):
    """Serves DeepMoji as Google Cloud Storage does. `faults` spoil the next answers."""
    faults = []

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            digest = hashlib.md5((made_up / self.path[1:]).read_bytes()).digest()
            self.send_header("x-goog-hash", f"crc32c=AAAA, md5={base64.b64encode(digest).decode()}")
            super().end_headers()

        def copyfile(self, source, target):
            content = source.read()
            target.write(faults.pop()(content) if faults else content)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=made_up)) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{running.server_port}/deepmoji/"
        monkeypatch.setitem(
            layouts.SOURCES,
            "deepmoji",
            dataclasses.replace(layouts.SOURCES["deepmoji"], address=address),
        )
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield faults
        running.shutdown()


def test_a_truncated_or_altered_download_is_retried(server, made_up, tmp_path):
    server += [lambda content: content[:1000], lambda content: content[:-4] + b"XXXX"]
    sums = sources.fetch("deepmoji", tmp_path / "a", None, {}, is_synthetic=True)
    assert not server and sums["pos_pos.npy"] == checksum(made_up / "deepmoji/pos_pos.npy")
    server += [lambda content: b""]  # the cache serves the second call, so this is never used
    assert sources.fetch("deepmoji", tmp_path / "b", None, {}, is_synthetic=True) == sums and server


def test_a_failed_download_says_how_to_use_a_copy(server, tmp_path):
    server += [lambda content: content[:-4] + b"XXXX"] * 10
    with pytest.raises(
        FairsureError, match="(?s)deepmoji could not be downloaded.*sources: {deepmoji: FOLDER}"
    ):
        sources.fetch("deepmoji", tmp_path / "a", None, {}, is_synthetic=True)


def test_a_pinned_checksum_is_enforced(made_up, tmp_path):
    with pytest.raises(FairsureError, match="trec/test.jsonl is truncated or altered"):
        sources.fetch(
            "trec", tmp_path, made_up / "trec", {"trec/test.jsonl": "0" * 64}, is_synthetic=True
        )


@pytest.mark.parametrize(
    "name", [hashlib.sha256(b"hello\n").hexdigest(), "ce013625030ba8dba906f756967f9e9ca394464a"]
)
def test_a_hub_file_must_match_the_hash_it_is_stored_under(name, tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "file").symlink_to(tmp_path / "blobs" / name)
    (tmp_path / "blobs" / name).write_bytes(b"hello\n")
    hub.verify(tmp_path / "file")
    (tmp_path / "blobs" / name).write_bytes(b"hellO\n")
    with pytest.raises(FairsureError, match="truncated or altered"):
        hub.verify(tmp_path / "file")


def test_hub_sets_are_asked_for_at_their_pinned_revision(made_up, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download",
        lambda repo, **given: asked.append((repo, given)) or made_up / "wmt16",
    )
    sources.fetch("wmt16", tmp_path, None, {}, is_synthetic=True)
    ((repo, given),) = asked
    assert (repo, given["repo_type"], len(given["revision"])) == ("wmt/wmt16", "dataset", 40)
    assert given["allow_patterns"] == ["de-en/test-00000-of-00001.parquet"]


def test_splits_are_checked_against_the_published_distributions():
    sizes = {("happy", "AAE"): 4, ("happy", "SAE"): 1, ("sad", "AAE"): 1, ("sad", "SAE"): 4}
    cells = pd.DataFrame(
        {
            "eval_split": e,
            "split": s,
            "label": label,
            "group": group,
            "rows": 4 if e == "balanced" and s != "train" else n,
        }
        for e in ("imbalanced", "balanced")
        for s in ("train", "validation", "test")
        for (label, group), n in sizes.items()
    )
    assert "agree with" in str(datasets.against_published("moji", cells))
    assert "DIFFER" in str(datasets.against_published("moji", cells.assign(rows=1)))


def test_every_published_cell_has_a_counterpart():
    cells = pd.DataFrame(
        locate_our_result(c.metric, c.row)
        for c in datasets.read_published("results").fillna({"row": ""}).itertuples()
    )
    assert set(cells.score.dropna()) == {"sr", "smp", "pv", "bald", "md", "ddu", "deepfool", "huq"}
    assert set(cells.group.dropna()) == {"male", "female", "AAE", "SAE"}
    assert set(cells.label.dropna()) == {"happy", "sad", *layouts.PROFESSIONS.values()}


def test_the_difference_is_given_in_units_of_both_spreads():
    ours = pd.DataFrame(
        {
            "setup": "bert",
            "eval_split": "imbalanced",
            "debiasing": "standard",
            "seed": [1, 2, 3],
            "metric": "fairness",
            "value": [91.9, 93.1, 94.3],
        }
    )
    scope = SetupScope("bert", "bios", ["imbalanced"], ["standard"], [], [], 3, False, False, False)
    table = reproduction(
        Results.of({"metrics": [ours]}, {}, []),
        Legend({}, {}, {}, False),
        [Panel(scope, "imbalanced")],
    )
    assert table.rows[0] == [
        "13",
        "Fairness",
        "standard",
        "",  # No erratum affects this cell.
        "93.1 ± 1.2",
        "90.5 ± 0.5",
        "+2.6",
        "+2.0",
    ]
    assert table.rows[1][4] == "–"
