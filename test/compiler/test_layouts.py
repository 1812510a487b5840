"""`tw.Layout`: the bases of each layout, and the pictures of them."""

import random
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import tilewright as tw
from support import layouts
from support.pairs import read_rows

MMA = "#tile.mma<version = 2, warpsPerCTA = [2, 2], instrShape = [16, 8]>"
SWIZZLED = "#tile.mma_shared<swizzlingByteWidth = 128, elementBitWidth = 16>"


def test_register_layouts_have_tritons_bases():
    for row in read_rows("layouts/distributed.jsonl"):
        expected = {key: row[key] for key in ("register", "lane", "warp")}
        layout = tw.Layout.parse(row["attr"], row["shape"])
        assert layout.bases == expected, row
        assert tw.Layout.parse(layout.attribute, row["shape"]) == layout, row


def test_shared_layouts_have_tritons_bases():
    for row in read_rows("layouts/shared.jsonl"):
        layout = tw.Layout.parse(row["attr"], row["shape"])
        assert layout.bases == {"offset": row["offset"]}, row
        assert tw.Layout.parse(layout.attribute, row["shape"]) == layout, row


def test_the_tests_model_agrees_with_triton():
    for row in read_rows("layouts/distributed.jsonl"):
        listed = layouts.Linear(row["register"], row["lane"], row["warp"]).table(row["shape"])
        np.testing.assert_array_equal(layouts.from_triton(row["attr"]).table(row["shape"]), listed, str(row))


def test_an_odd_extent_repeats():
    assert tw.Layout.parse(MMA, (96, 16)).bases["repeat"] == [{"basis": [32, 0], "count": 3, "stride": 4}]
    # 64 columns, 16 rows, then 11 groups of rows, and only then the second box.
    assert tw.Layout.parse(SWIZZLED, (176, 128)).bases["repeat"] == [
        {"basis": [16, 0], "count": 11, "stride": 1024}
    ]


@pytest.mark.parametrize(
    "shape", ["128x64", "128X64", "128,64", " 128, 64 ", "(128, 64)", [128, 64], np.array([128, 64])]
)
def test_shape_spellings(shape):
    assert tw.Layout.parse(MMA, shape).shape == (128, 64)


@pytest.mark.parametrize(
    "shape", ["", "128x", "x64", "128x0", "-4x4", "1.5x2", "9" * 5000, 0, [1.0, 2], None]
)
def test_malformed_shape(shape):
    with pytest.raises(tw.CompileError, match="is no shape; give positive extents"):
        tw.Layout.parse(MMA, shape)


def test_a_layout_may_be_an_object_or_a_line_copied_from_a_file():
    assert tw.Layout.parse(f"#mma = {MMA}\n", "32x16") == tw.Layout.parse(MMA, "32x16")
    line = tw.Layout.parse(tw.BlockedLayout([2], [32], [1]), 64)
    assert (line.shape, line.bases["register"]) == ((64,), [[1]])


@pytest.mark.parametrize(
    ("attribute", "shape", "message"),
    [
        ("", "8", "expected attribute"),
        ("#tile.mma<version = 2", "8x8", "<layout>:1:10: error: unbalanced"),
        ("42", "8", "is not a register layout"),
        (MMA, "8", "rank 2.*rank 1"),
        (MMA, "65536x65536", "65536x65536"),
        (MMA.replace("[2, 2]", "[3, 2]"), "8x8", r"\[3, 2\].*powers of two"),
        ("#triton_gpu.mma<{version = 1, warpsPerCTA = [2, 2]}>", "64x64", "Volta"),
        (
            "#tile.linear<register = [], lane = [[1], [2], [4], [8], [3]], warp = [[32]]>",
            "64",
            r"element \[16\]",
        ),
        (SWIZZLED, "64x16", "128-byte swizzle needs a multiple of 64"),
    ],
)
def test_malformed_layout(attribute, shape, message):
    with pytest.raises(tw.CompileError, match=message):
        tw.Layout.parse(attribute, shape)


def labels(layout, **options):
    """The two numbers in each cell of the text drawing."""
    body = layout.text(**options).partition("\n\n")[2]
    return np.array(re.findall(r"[TB](\d+):(\d+)", body), np.int64).reshape(*layout.shape, 2)


def drawable_shape(rng, warps):
    while True:
        shape = layouts.random_shape(rng, warps)
        if np.prod(shape[:-1]) <= 256 and shape[-1] <= 256:
            return shape


@pytest.mark.parametrize("seed", range(40))
def test_drawing_names_the_first_holder_of_each_element(seed):
    rng = random.Random(seed)
    shape = drawable_shape(rng, warps := rng.choice([1, 2, 4]))
    model = layouts.random_layout(rng, shape, warps)
    table = model.table(shape)
    _, first = np.unique(table.reshape(-1, len(shape)), axis=0, return_index=True)
    expected = np.stack(np.divmod(first, table.shape[1]), -1).reshape(*shape, 2)
    np.testing.assert_array_equal(labels(tw.Layout.parse(str(model), shape)), expected)


@pytest.mark.parametrize("seed", range(40))
def test_drawing_names_the_bank_and_offset_of_each_element(seed):
    rng = random.Random(seed)
    shape, size = drawable_shape(rng, 2), rng.choice([1, 2, 4, 8])
    model = layouts.random_shared(rng, shape, size)
    expected = np.stack([model.offsets * size // 4 % 32, model.offsets], -1)
    np.testing.assert_array_equal(labels(tw.Layout.parse(str(model), shape), element_bits=8 * size), expected)


@pytest.mark.parametrize(("attribute", "shape"), [(MMA, "16x16"), (MMA, "4096x4096"), (SWIZZLED, "176x128")])
def test_pictures_stay_small(attribute, shape):
    layout = tw.Layout.parse(attribute, shape)
    svg = layout._repr_svg_()
    assert len(svg) < 1_000_000
    assert attribute in " ".join(text.text or "" for text in ElementTree.fromstring(svg).iter())
    lines = layout.text(color=True, width=100).splitlines()
    assert len(lines) < 120
    assert max(len(re.sub("\x1b.*?m", "", line)) for line in lines) <= 100
