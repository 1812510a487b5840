"""What is done about ptxas's wrong constants in conversions from fp8."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.runtime import _assemblers, _ptxas, _widening

UPPER_HALF = """{
    .reg .b32 word; .reg .b16 low, high; .reg .pred is_set;
    mov.b32 word, 0x38403844;
    setp.ne.u32 is_set, $2, 0; @is_set bra SKIP; bar.sync 0;
    SKIP: mov.b32 {low, high}, word; mov.b32 $0, 0;
    @is_set cvt.rn.f16x2.e4m3x2 $0, high;
    @is_set ld.global.b32 word, [$1];
    st.global.b32 [$1], word;
}"""


@tw.kernel(schedule=False)
def short_products(a, b, flags, out):
    """K is padded with zeros, and the masked load of a flag then takes the register of those."""
    total = tw.zeros((64, 16), tw.float32)
    for step in range(a.shape[0]):
        total = tw.dot(a.load((step, 0, 0), (64, 16)), b.load((step, 0, 0), (16, 16)), total)
        if flags[step] == 0:
            break
    out.store((0, 0), total)


@tw.kernel(num_warps=1)
def widen_constant(spare, flag: tw.int32, out):
    out[0] = tw.inline_ptx(UPPER_HALF, spare.ptr, flag, dtype=tw.int32, pure=False)


def operands(dtype):
    a, b = (np.random.default_rng(n).integers(-2, 3, (3, n, 16)).astype(dtype) for n in (64, 16))
    return a, b, np.int32([1, 0, 1]), np.zeros((64, 16), np.float32)


def assert_avoided(kernel):
    direct = _ptxas._run_ptxas(
        _assemblers.choose(kernel.target), kernel.name, kernel.asm["ptx"], kernel.target
    )
    assert _widening.takes_constant(_ptxas.disassemble(direct.cubin))
    assert not _widening.takes_constant(kernel.asm["sass"])


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_a_product_with_a_padded_k(device, dtype):
    a, b, _, out = arguments = operands(dtype)
    device.run(short_products, 1, *arguments)
    np.testing.assert_array_equal(out, (a.astype(np.float32) @ b.astype(np.float32))[:2].sum(0))
    assert_avoided(short_products.compile(*arguments))


def test_a_cast_in_inline_ptx(device):
    arguments = np.zeros(1, np.int32), 1, np.zeros(1, np.int32)
    device.run(widen_constant, 1, *arguments)
    assert arguments[2].view(np.float16).tolist() == [2, 1]
    assert_avoided(widen_constant.compile(*arguments))


def test_an_unchecked_cubin_is_not_taken_from_a_file(tmp_path):
    kernel = short_products.compile(*operands(ml_dtypes.float8_e4m3fn))
    kernel.save(tmp_path / "new.twk")
    assert tw.Kernel.load(tmp_path / "new.twk")._binary == kernel._binary
    unchecked = dataclasses.replace(kernel._binary, is_widening_checked=False)
    assert tw.Kernel(kernel._ptx, kernel._info, unchecked)._binary is None
