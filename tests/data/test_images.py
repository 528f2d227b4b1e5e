"""Reading images: their forms in a table, their pixels, and those that cannot be used."""

import os
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from photos import as_files, encoded, noise, photos
from PIL import ExifTags, Image

from fairsure.common.errors import FairsureError
from fairsure.data.decoding import UnusableImageError, decode
from fairsure.data.images import Images, refuse_unusable_images
from fairsure.data.sheet import Sheet


def images_in(path):
    return Images.of(Sheet.read(path, ["image"]), "image")


def test_every_form_of_a_table_gives_the_same_images(tmp_path):
    rows = photos(50)
    table = as_files(rows, tmp_path / "my photos.csv")
    paths = pd.read_csv(table)["image"]
    rows.to_parquet(tmp_path / "records.parquet", row_group_size=7)
    rows.rename(columns={"image": " Image"}).to_parquet(tmp_path / "spelling.PARQUET")
    rows.to_feather(tmp_path / "records.arrow")
    rows.assign(image=rows["image"].str["bytes"]).to_parquet(tmp_path / "bytes.parquet")
    only_paths = pa.array([{"path": path} for path in paths], pa.array(rows["image"]).type)
    rows.assign(image=pd.arrays.ArrowExtensionArray(only_paths)).to_parquet(
        tmp_path / "paths.parquet"
    )
    rows.assign(image=" " + paths.str.replace("/", "\\")).to_csv(tmp_path / "windows.csv")
    rows.assign(image=f"{tmp_path}/" + paths).to_json(tmp_path / "absolute.json", orient="records")
    (tmp_path / "shards").mkdir()
    for number in range(2):
        rows[25 * number : 25 * number + 25].to_parquet(tmp_path / f"shards/part-{number}.parquet")
    forms = [path for path in tmp_path.iterdir() if path.name != "my photos"]
    assert len(forms) == 9
    for path in forms:
        images = images_in(path)
        for position in (49, 3, 20, 21, 2, 0):
            assert images.content(position) == rows["image"][position]["bytes"], path.name


@pytest.mark.parametrize(("on_disk", "in_table"), [("\u00e9", "e\u0301"), ("e\u0301", "\u00e9")])
def test_a_name_is_found_however_its_accents_are_composed(on_disk, in_table, tmp_path):
    (tmp_path / on_disk).write_bytes(b"content")
    assert Images([tmp_path / in_table]).content(0) == b"content"


def test_a_rotation_tag_is_followed():
    upright, tags = noise(), Image.Exif()
    tags[ExifTags.Base.Orientation] = 6  # The camera was held so that it must be turned clockwise.
    stored = upright.transpose(Image.Transpose.ROTATE_90)
    np.testing.assert_array_equal(decode(encoded(stored, exif=tags)), upright)
    assert decode(encoded(stored, "JPEG", exif=tags)).size == upright.size


@pytest.mark.parametrize(
    ("image", "options", "colour"),
    [
        (Image.new("L", (4, 4), 90), {}, (90, 90, 90)),
        (Image.new("I;16", (4, 4), 90 * 257), {}, (90, 90, 90)),
        (Image.new("1", (4, 4), 1), {}, (255, 255, 255)),
        (Image.new("RGBA", (4, 4), (10, 20, 30, 0)), {}, (255, 255, 255)),
        (Image.new("RGBA", (4, 4), (0, 0, 255, 51)), {}, (204, 204, 255)),
        (Image.new("LA", (4, 4), (0, 0)), {}, (255, 255, 255)),
        (Image.new("P", (4, 4), 0), {"transparency": 0}, (255, 255, 255)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), {"kind": "TIFF"}, (0, 255, 255)),
    ],
)
def test_greys_and_transparency_look_as_they_do_on_a_white_page(image, options, colour):
    assert decode(encoded(image, **options)).getpixel((1, 1)) == colour


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(8000, 6300), (20_000, 20_000), (1, 101)])
def test_a_huge_image_is_refused_by_its_header_alone(size):
    header = f"P6 {size[0]} {size[1]} 255 ".encode()  # No pixel follows.
    with pytest.raises(UnusableImageError, match="past the limits"):
        decode(header)


def test_unusable_images_are_refused_together_by_row(tmp_path):
    table = as_files(photos(9), tmp_path / "rows.csv")
    folder = tmp_path / "rows"
    (folder / "0.png").unlink()
    (folder / "1.png").write_bytes(encoded(noise(200, 200), "JPEG")[:2000])
    (folder / "2.png").write_bytes(encoded(noise(), "EPS"))  # To read it would run Ghostscript.
    os.truncate(folder / "4.png", 101_000_000)
    (folder / "5.png").unlink()
    os.mkfifo(folder / "5.png")
    (folder / "6.png").write_bytes(encoded(Image.new("F", (4, 4), 0.5), "TIFF"))
    table.write_text(table.read_text().replace("rows/7.png", "https://example.com/7.png"))
    with pytest.raises(FairsureError) as refusal:
        refuse_unusable_images(Sheet.read(table, ["image"]), "image")
    lines = str(refusal.value).splitlines()
    for fault, rows in [
        ("no such file", "3 rows: 2, 7, 9."),
        ("damaged", "2 rows: 3, 4."),
        ("limits", "row 6."),
        ("32-bit", "row 8."),
    ]:
        assert sum(fault in line and rows in line for line in lines) == 1


def test_the_memory_for_embedded_images_does_not_grow_with_their_number(tmp_path):
    def peak_bytes(count):
        records = [{"bytes": os.urandom(50_000), "path": "x"} for _ in range(count)]
        path = tmp_path / f"{count}.parquet"
        pd.DataFrame({"image": records}).to_parquet(path, write_batch_size=16, use_dictionary=False)
        earlier_pool = pa.default_memory_pool()
        pa.set_memory_pool(pool := pa.proxy_memory_pool(earlier_pool))
        POOLS.append(pool)
        tracemalloc.start()
        try:
            assert len(set(images_in(path).hashes)) == count
            return pool.max_memory() + tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            pa.set_memory_pool(earlier_pool)

    # A further row costs its link and its hash, which is a small part of its 50,000 bytes.
    assert peak_bytes(2000) - peak_bytes(200) < 1800 * 1500


POOLS = []  # A pool must outlive all that was allocated from it.
