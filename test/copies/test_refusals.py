"""What TMA and cp.async cannot do is refused when the kernel is compiled, or else before it is launched."""

import functools

import numpy as np
import pytest

import tilewright as tw
from support.copies import fetch, row_major


def buffer_for(x, shape=(16, 64), **options):
    return tw.shared(shape, x.dtype, **options)


def load(x, at=(0, 0), shape=(16, 64), layout=None, **options):
    fetch(x, at, buffer_for(x, shape, layout=layout), **options)


def expect_half(x):
    buffer, landed = buffer_for(x), tw.Mbarrier()
    landed.arrive(expect=buffer.nbytes // 2)
    tw.tma_load(x, (0, 0), buffer, landed)
    landed.wait(0)


def arrive_once_of_twice(x):
    barrier = tw.Mbarrier(2)
    barrier.arrive()
    barrier.wait(0)


def in_a_stage(fill, **options):
    def body(x):
        with tw.Pipeline(2, tile=((16, 64), x.dtype), **options).produce() as stage:
            fill(x, stage)

    return body


def role_as_a_statement(x):
    tw.Role(load, x)


def step_as_a_statement(name, *args):
    def body(x):
        getattr(tw.Pipeline(2), name)(*args)

    return body


class Steps:
    def __call__(self, x):
        yield load(x)


def object_as_a_statement(x):
    functools.partial(Steps(), x)()


def too_few_consumers(x):
    ring = tw.Pipeline(2, consumers=2)
    ring.release()


def in_one_warp(x):
    if tw.warp_id() == 1:
        load(x)


def for_each_lane(x):
    for _ in range(tw.lane_id()):
        tw.tma_store(x, (0, 0), buffer_for(x))


def roles_in_a_loop(x):
    ring = tw.Pipeline(2)
    for _ in range(x.shape[0]):
        tw.roles(tw.Role(ring.release))


def after_a_role(go_on):
    def body(x):
        ring = tw.Pipeline(2)
        if x.shape[0] > 0:
            tw.roles(tw.Role(ring.release))
        go_on(ring)

    return body


def too_many_stages(x):
    ring = tw.Pipeline(8, tile=((256, 64), x.dtype))
    other = tw.shared((16, 64), x.dtype)
    other.store(0)
    x.store((0, 0), ring.wait().tile[:16].load() + other.load())


def kernel_of(body, **options):
    @tw.kernel(**options)
    def kernel(x):
        body(x)

    return kernel


MISTAKES = [
    (lambda x: load(x, at=(0, 3)), "'x'.* byte 6.*multiple of 8 elements"),
    (lambda x: load(x, at=(0, 64 * tw.program_id() + 4)), "8 bytes past a multiple of 16 in its row"),
    (lambda x: tw.bulk_store(x.ptr + 1, buffer_for(x, (16,))), "2 bytes past a multiple of 16"),
    (lambda x: load(x, at=(0,)), "a position for each dimension"),
    (lambda x: load(x, shape=(16, 4)), "rows of 8; pad its dimension 1 to a multiple of 8"),
    (lambda x: load(x, shape=(264,)), "cannot be cut so; pad its dimension 0 to a multiple of 64"),
    (lambda x: load(x, shape=(2, 264)), "this 2x264 buffer cannot be cut so"),
    (lambda x: load(x, layout=tw.SwizzledLayout(4, 1, 8, (1, 0))), "cannot produce the swizzle"),
    (lambda x: fetch(x, (0, 0), buffer_for(x)[:, :32]), "whole rows of a 128-byte swizzle"),
    (lambda x: fetch(x, (0, 0), buffer_for(x, (4, 8))[1:2]), "multiple of 128 bytes"),
    (lambda x: fetch(x, (0, 0), tw.shared((16, 64), tw.bfloat16)), "does not convert"),
    (lambda x: load(x[:, 3:]), "this tile of 'x' starts at byte 6 of a row"),
    (lambda x: load(tw.Tensor(x.ptr, (16, 63))), "stride of 126 bytes along axis 0"),
    (lambda x: load(tw.Tensor(x.ptr, (16, 64), (128, 2))), "that of axis 1 is 2; give the constant 1"),
    (lambda x: load(x, fill="one"), "choose from 'zero', 'nan'"),
    (lambda x: load(x, evict="soon"), "choose from 'normal', 'first', 'last'"),
    (lambda x: load(x, multicast=4), "cluster has 2 blocks; choose 1 to 3"),
    (lambda x: load(x, multicast=[[0], [0]]), "each of the ranks 0 to 1 in one group"),
    (lambda x: load(x, cta_group=2), "CTA group 2 needs sm_100a, but the target is sm_90a"),
    (lambda x: load(x, cta_group=3), "choose 1 or 2"),
    (lambda x: tw.tma_load(x, (0, 0), buffer_for(x)), "no barrier to signal"),
    (lambda x: tw.tma_store(x, (-1, 0), buffer_for(x)), "cannot start before the tensor"),
    (lambda x: tw.tma_reduce(x, (0, 0), buffer_for(x), "inc"), "f16 with 'inc', which TMA allows on u32"),
    (lambda x: tw.bulk_store(x.ptr, buffer_for(x)), "is not row-major"),
    (lambda x: tw.bulk_store(x.ptr, buffer_for(x, (12,))), "copies 24 bytes; choose a multiple of 16"),
    (lambda x: tw.async_load(x, (0, 0), buffer_for(x), bits=48), "choose 32, 64 or 128"),
    (lambda x: tw.async_load(x, (0, 2), buffer_for(x), bits=128), "128 bits a copy, but can move 32"),
    (lambda x: tw.async_load(x, (0, 0), buffer_for(x).T, bits=32), "the buffer's layout keeps no more"),
    (lambda x: tw.async_load(x, (0, 0), buffer_for(x), bits=64, cache="global"), "only copies of 128 bits"),
    (lambda x: tw.async_wait(-1), "leaves -1 groups pending"),
    (lambda x: tw.Mbarrier(2**20), "choose 1 to 1048575"),
    (lambda x: tw.Mbarrier().arrive(expect=2**20), "choose 0 to 1048575"),
    (lambda x: tw.Mbarrier().arrive(block=2), "the block 2; choose 0 to 1"),
    (lambda x: tw.Mbarrier(slots=2).wait(0), "pick one"),
    (lambda x: tw.roles(tw.Role(tw.cluster_barrier)), "move it outside the roles"),
    (lambda x: tw.Pipeline(0), "at least 1 stage"),
    (lambda x: tw.Pipeline(2, tile=(16, 64, 2, 2)), r"give \(shape, dtype\)"),
    (in_a_stage(lambda x, stage: stage.tiles), "no 'tiles'; choose from tile"),
    (in_a_stage(lambda x, s: tw.tma_load(x, (0, 0), s.tile, multicast=True)), "mark the pipeline multicast"),
    (in_a_stage(lambda x, s: tw.tma_load(x, (0, 0), s.tile, multicast=3), multicast=True), "bare mask"),
    (too_few_consumers, "is to have 2 consumers"),
    (lambda x: fetch(x.ptr, (0, 0), buffer_for(x)), "TMA copies a tile of a tensor, but got"),
    (lambda x: load(x, multicast=[0, 1]), "a list of ranks for each group"),
    (lambda x: load(x, evict=True), "evict is True; choose from"),
    (lambda x: load(x, at=(tw.warp_id(), 0)), "its arguments depend on the warp or the lane"),
    (lambda x: load(x, at=(x[tw.lane_id(), 0].to(tw.int32), 0)), "does this for all, but its arguments"),
    (lambda x: tw.atomic("add", x.ptr + tw.warp_id(), 1), "an atomic on a scalar runs once for all threads"),
    (lambda x: tw.Pipeline(2, tile=((16, 64), x.dtype)).produce().tile, "until it is entered; write `with"),
    (
        lambda x: buffer_for(x, (2, 24, 128)).reshape(24, 256),
        "moves an odd factor, which this layout does not allow",
    ),
    (
        lambda x: buffer_for(x, (24, 64)).reshape(64, 24),
        "moves an odd factor, which this layout does not allow",
    ),
    (role_as_a_statement, "this role never starts; pass it to tw.roles"),
    (object_as_a_statement, "does nothing until a loop"),
    (step_as_a_statement("produce"), "does nothing until it is entered"),
    (step_as_a_statement("consume"), "does nothing until it is entered"),
    (step_as_a_statement("stream", 2, print), "does nothing until a loop runs over it"),
    (in_one_warp, "whether it runs depends on the warp"),
    (for_each_lane, "one thread does this for all, but whether"),
    (roles_in_a_loop, "a loop starts this role again"),
    (after_a_role(lambda ring: ring.release()), r"the role 'release' at test_refusals.py:\d+ has used"),
    (after_a_role(lambda ring: tw.roles(tw.Role(ring.release))), "took its place in the ring with it"),
    (lambda x: tw.Pipeline(stages=2).skip(-1), "cannot go back"),
    (lambda x: tw.Mbarrier(2**70), "does not fit in 64 bits"),
    (lambda x: buffer_for(x).reinterpret((16, 64), tw.int32), r"int32\[16, 64\] needs 4096 bytes.* has 2048"),
    (lambda x: buffer_for(x)[:8].reinterpret((8,), tw.int8), "reinterpret the whole buffer or a slot"),
    (lambda x: buffer_for(x).reinterpret(tw.int16, (16, 64)), "the shape comes first"),
]


def refusal(body, dtype=np.float16, **options):
    with pytest.raises(tw.CompileError) as caught:
        kernel_of(body, **options).compile(np.zeros((16, 64), dtype))
    assert "test_refusals.py:" in str(caught.value)
    return caught


@pytest.mark.parametrize(("body", "words"), MISTAKES, ids=[words[:24] for _, words in MISTAKES])
def test_mistakes_in_a_kernel(body, words):
    refusal(body, cluster_size=2).match(words)


def test_a_wait_that_cannot_end_well():
    refusal(expect_half).match("expects 1024 bytes, but its copies deliver 2048")
    refusal(arrive_once_of_twice).match("needs 2 arrivals, but gets 1")


@pytest.mark.parametrize(
    ("dtype", "kind", "allowed"),
    [
        (np.int16, "add", "u32, s32, u64, f16, bf16, f32"),
        (np.float64, "add", "u32, s32, u64, f16, bf16, f32"),
        (np.float32, "max", "u32, s32, u64, s64, f16, bf16"),
        (np.float32, "inc", "u32;"),
        (np.int32, "dec", "u32;"),
        (np.float16, "xor", "u32, s32, u64;"),
    ],
)
def test_a_reduction_lists_the_types_allowed(dtype, kind, allowed):
    refusal(lambda x: tw.tma_reduce(x, (0, 0), buffer_for(x), kind), dtype).match(f"allows on {allowed}")


def test_only_floats_fill_with_nan():
    refusal(lambda x: load(x, fill="nan"), np.int32).match("with NaN, not i32")


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (load, {}),
        (lambda x: tw.bulk_store(x.ptr, buffer_for(x, layout=row_major(2))), {}),
        (lambda x: x.store((0, 0), 1), {"cluster_size": 2}),
    ],
)
def test_an_older_target_names_the_one_needed(body, options):
    with pytest.raises(tw.CompileError, match='needs sm_90a, but the target is sm_80; pass target="sm_90a"'):
        kernel_of(body, target="sm_80", **options).compile(np.zeros((16, 64), np.float16))


def test_a_cluster_that_cannot_be_launched():
    refusal(load, cluster_size=12).match("1 to 8, or 16")


def test_an_overflow_lists_each_buffer():
    error = refusal(too_many_stages)
    line = too_many_stages.__code__.co_firstlineno
    error.match(rf"py:{line + 1}:\d+: note: this buffer takes 262144 bytes, from line \d+ to line {line + 4}")
    error.match(rf"py:{line + 2}:\d+: note: this buffer takes 2048 bytes, from line {line + 3} to line")
    error.match("takes 128 bytes, for mbarriers, throughout the kernel")


@pytest.mark.parametrize(
    ("view", "words"),
    [
        (lambda: np.zeros((16, 511), np.float16), "stride of 1022 bytes along axis 0.*multiple of 16.*pad"),
        (lambda: np.zeros((16, 72), np.float16)[:, 1:], "starts 2 bytes past a multiple of 16.*pass a copy"),
        (
            lambda: np.zeros((64, 16), np.float16).T,
            "stride of 16 elements along axis 1.*transpose the buffer",
        ),
        (lambda: np.zeros((16, 128), np.float16)[:, ::2], "stride of 2 elements along axis 1"),
    ],
)
def test_a_tensor_that_tma_cannot_describe(device, view, words):
    with pytest.raises(ValueError, match=rf"argument 0 \('x'\) of kernel .*{words}"):
        device.run(kernel_of(load), 1, view())


def test_a_bulk_copy_makes_the_launch_check_its_address(device):
    kernel = kernel_of(lambda x: tw.bulk_store(x.ptr + 8 * tw.program_id(), buffer_for(x, (8,))))
    with pytest.raises(ValueError, match=r"'x'.*must be aligned to 16 bytes"):
        device.run(kernel, 1, np.zeros(32, np.float16)[1:])


def test_a_table_refuses_rows_that_a_store_would_overrun():
    x = np.zeros((16, 512), np.int8)[:, :466]
    with pytest.raises(ValueError, match=r"tensor 1 has rows of 466 bytes.*would overwrite"):
        tw.descriptors([x[:, :464], x], (16, 64))
    with pytest.raises(ValueError, match="rows of 4"):
        tw.descriptors([x], (16, 4), load_only=True)


TENSORS = [np.zeros((16, 64), np.float16)]


@pytest.mark.parametrize(
    ("tensors", "shape", "error", "words"),
    [
        (TENSORS[0], (16, 64), TypeError, "a list of one or more arrays"),
        (iter(TENSORS), (16, 64), TypeError, "a list of one or more arrays"),
        ([np.zeros(8, np.complex64)], 8, TypeError, "tensor 0 has the dtype complex64"),
        (TENSORS, (), ValueError, "at least one dimension"),
        (TENSORS, (16.0, 64), ValueError, "must be an integer, but is 16.0"),
    ],
)
def test_bad_arguments_of_a_table(tensors, shape, error, words):
    with pytest.raises(error, match=words):
        tw.descriptors(tensors, shape)
