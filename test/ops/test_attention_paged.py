"""`tw.ops.attention_paged`."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support.attention import arrays, assert_as_good, assert_close, by_torch, reference, visible
from support.paging import UNUSED, paged
from tilewright.ops._attention import paged as entry
from tilewright.testing import Device

BFLOAT16 = ml_dtypes.bfloat16
AT_THE_END = {"causal": True, "bottom_right": True}


def check(device, q, k, v, lengths, page_size, **options):
    out, lse = device.call(
        tw.ops.attention_paged, q, *paged(k, v, lengths, page_size), return_lse=True, **options
    )
    seen = visible(q, k, key_lengths=lengths, **options)
    expected, expected_lse = reference(q, k, v, seen)
    assert_close(out, expected)
    np.testing.assert_allclose(lse, expected_lse, atol=1e-3)
    return out, expected, seen


@pytest.mark.parametrize("page_size", [1, 3, 16, 100, 1024])
def test_any_page_size(device, page_size):
    q, k, v = arrays(0, BFLOAT16, 4, 4, 1, 3, 700, 128)
    out, expected, seen = check(device, q, k, v, [700, 1, 0, 77], page_size, **AT_THE_END)
    assert_as_good(out, by_torch(device, q, k, v, seen), expected)


def test_a_long_prefill(device):
    check(device, *arrays(1, np.float16, 2, 2, 1, 150, 300, 64), [300, 160], 7, **AT_THE_END)


@pytest.mark.parametrize(
    ("dims", "cache_type", "page_size"),
    [((96, 96), np.float16, 1), ((192, 192), np.float16, 16), ((256, 256), ml_dtypes.float8_e5m2, 5)],
)
def test_a_long_prefill_with_a_window(device, dims, cache_type, page_size):
    q, k, v = arrays(1, np.float16, 2, 2, 1, 150, 400, *dims)
    check(
        device,
        q,
        k.astype(cache_type),
        v.astype(cache_type),
        [400, 90],
        page_size,
        window=(70, 0),
        **AT_THE_END,
    )


def test_a_chunk_of_queries_on_a_long_cache(device):
    check(device, *arrays(1, BFLOAT16, 1, 1, 1, 100, 2100, 128), [2077], 16, **AT_THE_END)


def test_strides_of_every_argument(device):
    q, k, v = arrays(2, np.float16, 3, 4, 2, 2, 200, 40)
    k_pages, v_pages, table, lengths = paged(k, v, [200, 9, 130], 8)
    # Heads before slots, with keys and values interleaved, and rows that start off 16 bytes.
    both = np.full((len(k_pages), 2, 2, 8, 42), np.nan, np.float16).transpose(1, 0, 3, 2, 4)[..., 2:]
    both[0], both[1] = k_pages, v_pages
    spread = np.full((3, 2, 4, 48), 7, np.float16)
    out = spread.swapaxes(1, 2)[..., :40]
    views = np.asfortranarray(q), *both, np.asfortranarray(table), np.repeat(lengths, 2)[::2]
    device.call(tw.ops.attention_paged, *views, out=out)
    assert_close(out, reference(q, k, v, visible(q, k, key_lengths=lengths))[0])
    assert (spread[..., 40:] == 7).all()


@pytest.mark.parametrize(
    ("dtype", "cache_type", "queries", "dims"),
    [
        (BFLOAT16, ml_dtypes.float8_e4m3fn, 1, (128, 128)),
        (np.float16, ml_dtypes.float8_e5m2, 4, (200, 56)),
        (BFLOAT16, ml_dtypes.float8_e4m3fn, 2, (576, 512)),
        (np.float16, ml_dtypes.float8_e4m3fn, 70, (64, 64)),
    ],
)
def test_fp8_caches_with_scales(device, dtype, cache_type, queries, dims):
    q, k, v = arrays(3, dtype, 2, 4, 2, queries, 300, *dims)
    k, v, lengths = k.astype(cache_type), v.astype(cache_type), [300, 75]
    v = k[..., :512] if dims[0] == 576 else v
    k_scale, v_scale = np.float32([0.5, -1.5]), 0.25 if queries == 1 else np.array(0.25, np.float32)
    out = device.call(tw.ops.attention_paged, q, *paged(k, v, lengths, 16), k_scale=k_scale, v_scale=v_scale)
    k, v = k.astype(np.float64) * k_scale[:, None, None], v.astype(np.float64) * v_scale
    assert_close(out, reference(q, k, v, visible(q, k, key_lengths=lengths))[0])


@pytest.mark.parametrize(("heads", "queries"), [(16, 1), (128, 1), (5, 70)])
def test_latent_attention(device, heads, queries):
    keys = 5000 if device.is_gpu else 260
    q, k, _ = arrays(4, BFLOAT16, 3, heads, 1, queries, keys, 576)
    check(device, q, k, k[..., :512], [keys, 0, 71], 64, **AT_THE_END)


def test_latent_dimensions_with_values_of_their_own(device):
    check(device, *arrays(5, np.float16, 1, 4, 1, 1, 100, 576, 512), [99], 4)


def test_pages_outside_the_window_may_be_gone(device):
    q, k, v = arrays(6, np.float16, 2, 4, 2, 2, 600, 64)
    k_pages, v_pages, table, lengths = paged(k, v, [600, 400], 16)
    k_pages[table[0, 18], :10] = v_pages[table[0, 18], :10] = np.nan
    table[0, :18] = table[1, :6] = -1
    sinks, options = np.float16([0, 3, -np.inf, 7]), {"window": (300, 0), "bottom_right": True}

    def capped(scores, *place):
        return 2 * tw.tanh(scores / 2)

    out = device.call(
        tw.ops.attention_paged, q, k_pages, v_pages, table, lengths, sinks=sinks, score=capped, **options
    )
    seen = visible(q, k, key_lengths=lengths, **options)
    assert_close(out, reference(q, k, v, seen, change=lambda s: 2 * np.tanh(s / 2), sinks=sinks)[0])


@pytest.mark.parametrize(("batch", "pages", "width"), [(0, 2, 1), (2, 0, 1), (2, 2, 0)])
def test_nothing_to_attend_to(device, batch, pages, width):
    q, cache = np.ones((batch, 2, 1, 64), np.float16), np.ones((pages, 4, 1, 64), np.float16)
    table, lengths = np.zeros((batch, width), np.int32), np.zeros(batch, np.int32)
    out, lse = device.call(tw.ops.attention_paged, q, cache, cache, table, lengths, return_lse=True)
    assert out.shape == q.shape and not out.any() and (lse == -np.inf).all()


def small():
    q, k, v = arrays(7, BFLOAT16, 2, 4, 1, 3, 64, 128)
    names = "q", "k_pages", "v_pages", "page_table", "key_lengths"
    return dict(zip(names, (q, *paged(k, v, [64, 20], 16)), strict=True)), k, v


@pytest.mark.parametrize(
    ("name", "at", "value", "message"),
    [
        ("page_table", (1, 1), 9, r"page_table\[1, 1\] is 9, but the cache has 9 pages"),
        ("page_table", (0, 3), -1, r"page_table\[0, 3\] is -1"),
        ("key_lengths", 0, 65, r"key_lengths\[0\] is 65, but page_table has room for 4 pages of 16"),
        ("key_lengths", 1, -1, r"key_lengths\[1\] is -1"),
    ],
)
def test_the_simulator_reports_what_is_out_of_range(name, at, value, message):
    arguments = small()[0]
    arguments[name][at] = value
    with pytest.raises(tw.sim.LaunchError, match=message):
        tw.ops.attention_paged(**arguments)


def test_the_kernel_reads_zeros_for_a_page_outside_and_clamps_lengths(device, monkeypatch):
    monkeypatch.setattr(entry, "_check_values", lambda *arguments: None)
    arguments, k, v = small()
    arguments["page_table"][0, 1:] = -1, 9, UNUSED
    arguments["key_lengths"][:] = 2**31 - 1, -(2**31)
    k[0, :, 16:] = v[0, :, 16:] = 0
    out, _ = device.call(tw.ops.attention_paged, **arguments, **AT_THE_END, return_lse=True)
    q = arguments["q"]
    assert_close(out, reference(q, k, v, visible(q, k, key_lengths=[64, 0], **AT_THE_END))[0])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": np.zeros((2, 4, 1, 128), np.float32)}, TypeError, "q is float32"),
        ({"q": np.zeros((2, 4, 128), BFLOAT16)}, ValueError, r"pass q as \[batch, heads, length, dim\]"),
        ({"q": np.zeros((2, 4, 1, 64), BFLOAT16)}, ValueError, "k_pages the dim of q"),
        ({"v_pages": np.zeros((9, 16, 1, 128), np.float16)}, TypeError, "make both bfloat16"),
        ({"v_pages": np.zeros((9, 8, 1, 128), BFLOAT16)}, ValueError, "give the pages one shape"),
        ({"v_pages": np.zeros((9, 16, 1, 512), BFLOAT16)}, ValueError, "for latent attention keys of 576"),
        ({"v_pages": np.zeros((9, 16, 1, 12), BFLOAT16)}, ValueError, "multiple of 8"),
        (dict.fromkeys(["k_pages", "v_pages"], np.zeros((9, 0, 1, 128), BFLOAT16)), ValueError, "one key"),
        (dict.fromkeys(["k_pages", "v_pages"], np.zeros((9, 4, 3, 128), BFLOAT16)), ValueError, "a multiple"),
        ({"page_table": np.zeros((2, 4), np.int64)}, TypeError, "page_table is int64"),
        ({"page_table": np.zeros(8, np.int32)}, ValueError, r"make it \[batch, pages of a sequence\]"),
        ({"page_table": np.broadcast_to(np.int32(0), (2, 2**27))}, ValueError, "32-bit positions"),
        ({"key_lengths": np.zeros(3, np.int32)}, ValueError, r"key_lengths is \(3,\)"),
        ({"key_lengths": [64, 20]}, TypeError, "key_lengths is a list"),
        ({"k_scale": "1"}, TypeError, "k_scale is a str"),
        ({"k_scale": np.nan}, ValueError, "k_scale is nan"),
        ({"v_scale": np.ones(1)}, TypeError, "v_scale is float64"),
        ({"v_scale": np.ones(4, np.float32)}, ValueError, "one for each of its heads"),
        ({"out": np.zeros((2, 4, 1, 128), BFLOAT16)}, ValueError, "out has the shape"),
    ],
)
def test_wrong_arguments(change, error, message):
    with pytest.raises(error, match=message):
        tw.ops.attention_paged(**small()[0] | change)


def test_other_batches_tables_and_page_sizes_need_no_other_kernel(monkeypatch):
    check(Device(False), *arrays(8, BFLOAT16, 4, 4, 1, 3, 700, 128), 650, 16, **AT_THE_END)
    monkeypatch.setattr("tilewright.language._jit.kernel.Traced", None)
    check(Device(False), *arrays(8, BFLOAT16, 3, 6, 3, 5, 211, 128), 200, 5, **AT_THE_END)


def test_under_torch_compile(device):
    import torch

    q, k, v = arrays(9, np.float16, 2, 4, 2, 1, 90, 64)
    place = "cuda" if device.is_gpu else "cpu"
    inputs = [torch.from_numpy(x).to(place) for x in (q, *paged(k, v, [90, 33], 16))]
    out = torch.empty_like(inputs[0])

    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(*inputs):
        return tw.ops.attention_paged(*inputs, window=(50, 0), bottom_right=True, v_scale=0.5, out=out)

    with tw.simulating():
        step(*inputs)
        seen = visible(q, k, window=(50, 0), bottom_right=True, key_lengths=[90, 33])
        assert_close(out.cpu().numpy(), reference(q, k, v / 2, seen)[0])
        with pytest.raises(NotImplementedError, match="attention_paged has no backward"):
            tw.ops.attention_paged(inputs[0].requires_grad_(), *inputs[1:]).sum().backward()


@pytest.mark.gpu
def test_graphs_replay_on_two_streams_as_lengths_and_tables_change():
    import torch

    q, k, v = arrays(10, np.float16, 6, 8, 2, 1, 4000, 128)
    random, replays = np.random.default_rng(10), []
    for _ in range(2):
        inputs = [torch.from_numpy(x).cuda() for x in (q, *paged(k, v, 1, 16))]
        tw.ops.attention_paged(*inputs)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = tw.ops.attention_paged(*inputs)
        replays.append((graph, torch.cuda.Stream(), inputs, out))
    for seed in range(3):
        all_lengths = (random.random((2, 6)) ** 3 * 4000).astype(np.int32)
        for (_, _, inputs, _), lengths in zip(replays, all_lengths, strict=True):
            for tensor, array in zip(inputs[1:], paged(k, v, lengths, 16, seed), strict=True):
                tensor.copy_(torch.from_numpy(array))
        torch.cuda.synchronize()
        for graph, stream, _, _ in replays * 20:
            with torch.cuda.stream(stream):
                graph.replay()
        torch.cuda.synchronize()
        for (_, _, _, out), lengths in zip(replays, all_lengths, strict=True):
            assert_close(out.cpu().numpy(), reference(q, k, v, visible(q, k, key_lengths=lengths))[0])
