"""The choice of ptxas, and what is done about the releases that overwrite a wgmma's operand."""

import dataclasses
import re
import warnings

import numpy as np
import pytest

import tilewright as tw
from support.echo import echo_kernel
from tilewright.runtime import _assemblers, _driver, _operands, _triton

OLD = str(_triton.tool("ptxas"))


@pytest.fixture
def driver(monkeypatch):
    """Sets the CUDA release of the driver."""

    def install(major):
        monkeypatch.setattr(_driver, "cuda_major", lambda: major)
        _assemblers._installed.cache_clear()

    monkeypatch.delenv("TRITON_PTXAS_PATH", raising=False)
    yield install
    _assemblers._installed.cache_clear()


@pytest.fixture
def sound(driver):
    driver(13)
    ptxas = _assemblers.choose("sm_90a")
    if ptxas.release < (13, 3):
        pytest.skip("nvidia-cuda-nvcc is not installed")
    return ptxas


def copying(a, b, out, steps, COPIES: tw.constexpr = True):
    right, left = tw.shared((128, 64), b.dtype), tw.shared((64, 64), a.dtype, slots=8)
    right.store(b.load((0, 0), (128, 64)))
    for j in tw.static_range(8):
        left[j].store(a.load((0, 64 * j), (64, 64)))
    total = tw.zeros((64, 128), tw.float32)
    for k in range(steps):
        tile = left[k % 8].load()
        if COPIES:
            tile = tw.inline_ptx("mov.b32 $0, $1;", tile, dtype=a.dtype, pack=2, pure=False)
        total = tw.wgmma(tile, right.T, total)
        tw.wgmma_wait(pending=1)
    out.store((0, 0), tw.wgmma_wait(total))


def operands():
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape).astype(np.float16) for shape in ((64, 512), (128, 64)))
    return a, b, np.zeros((64, 128), np.float32)


def compiled(**constants):
    return tw.kernel(copying).compile(*operands(), 64, **constants)


def test_the_driver_decides_between_the_installed_releases(sound, driver):
    assert "/nvidia/" in sound.path
    driver(None)
    assert _assemblers.choose("sm_90a") == sound
    driver(12)
    assert _assemblers.choose("sm_90a").path == OLD
    assert _assemblers.choose("sm_100a").release[0] == 12


@pytest.mark.parametrize("path, cause", [("/no/ptxas", "cannot run"), ("true", "does not give a version")])
def test_a_wrong_path_is_explained(path, cause, monkeypatch):
    monkeypatch.setenv("TRITON_PTXAS_PATH", path)
    with pytest.raises(RuntimeError, match=f"{cause}.*set TRITON_PTXAS_PATH"):
        echo_kernel([]).asm["cubin"]


def test_the_cache_keeps_each_choice_apart(sound, monkeypatch):
    def fill(x):
        x.store(0, 1)

    for path in (sound.path, OLD):
        monkeypatch.setenv("TRITON_PTXAS_PATH", path)
        launch = tw.kernel(fill)._launch((np.zeros(1, np.int32),), {}, tw.language._jit.kernel.any_array)
        release = launch.variant("sm_90a").assembled()._binary.release
        assert release == _assemblers._identify(path).release


def test_a_saved_cubin_is_made_again_for_an_older_driver(sound, driver, monkeypatch, tmp_path):
    echo_kernel([]).save(tmp_path / "echo.twk")
    kernel = tw.Kernel.load(tmp_path / "echo.twk")
    assert kernel._loadable_cubin() == kernel.asm["cubin"]
    driver(12)
    assert kernel._loadable_cubin() == echo_kernel([]).asm["cubin"] != kernel.asm["cubin"]
    monkeypatch.setenv("TRITON_PTXAS_PATH", sound.path)
    with pytest.raises(RuntimeError, match="driver is too old for the cubins of ptxas 13"):
        kernel._loadable_cubin()


def test_a_sound_release_keeps_the_copy(sound):
    kernel = compiled()
    assert _operands.overwrite_in(kernel.asm["sass"]) is None
    assert not kernel.explain().data["warnings"]


@pytest.mark.parametrize(
    ("rows", "columns", "depth", "starts_at"),
    [(128, 40, 16, None), (128, 64, 16, 0.0), (128, 24, 64, 1.0)],
)
def test_a_later_release_drops_no_product(sound, device, rows, columns, depth, starts_at):
    @tw.kernel
    def doubled(a, b, out):
        left, right = tw.shared((rows, depth), a.dtype), tw.shared((columns, depth), b.dtype)
        left.store(a.load((0, 0), left.shape))
        right.store(b.load((0, 0), right.shape))
        first = None if starts_at is None else tw.full((rows, columns), starts_at, tw.float32)
        # The fault needs a result that is used up in the basic block of its product.
        out.store((0, 0), 2 * tw.wgmma_wait(tw.wgmma(left, right.T, first)))

    a, b = (np.random.default_rng(n).integers(-2, 3, (n, depth)).astype(np.float16) for n in (rows, columns))
    out = np.zeros((rows, columns), np.float32)
    code = doubled.compile(a, b, out).asm
    assert code["sass"].count("HGMMA") == code["ptx"].count("wgmma.mma_async")
    device.run(doubled, 1, a, b, out)
    np.testing.assert_array_equal(out, 2 * (a @ b.T + (starts_at or 0)))


def test_an_old_release_is_made_to_wait_only_where_it_errs(monkeypatch):
    monkeypatch.setenv("TRITON_PTXAS_PATH", OLD)
    with pytest.warns(RuntimeWarning, match="overwrites the registers.*waits for its own end"):
        sass = compiled().asm["sass"]
    assert "HGMMA" in sass and _operands.overwrite_in(sass) is None
    assert not compiled(COPIES=False).explain().data["warnings"]


def test_a_fault_that_waiting_does_not_cure_is_refused(monkeypatch):
    monkeypatch.setenv("TRITON_PTXAS_PATH", OLD)
    monkeypatch.setattr(_operands, "wait_at_once", lambda ptx: ptx)
    with pytest.raises(tw.CompileError, match=r"overwrites the registers.*with `.*ptxas 13\.3 or later"):
        compiled().asm["cubin"]


def test_an_unchecked_cubin_is_not_taken_from_a_file():
    binary = echo_kernel([])._assemble()
    unchecked, kernel = dataclasses.replace(binary, release=()), compiled()
    assert tw.Kernel(kernel._ptx, kernel._info, binary)._binary is binary
    assert tw.Kernel(kernel._ptx, kernel._info, unchecked)._binary is None


PRODUCT = "HGMMA.64x32x16.F32 R24, R8, gdesc[UR8], R24, gsb0"
OTHER = "HGMMA.64x32x16.F32 R40, gdesc[UR8], R40, gsb0"
WAIT = "WARPGROUP.DEPBAR.LE gsb0, 0x"


@pytest.mark.parametrize(
    "lines, found",
    [
        ([PRODUCT, "MOV R11, R0"], "MOV"),
        ([PRODUCT, "MOV R12, R8", "STS [R8], R9", "ISETP.GE.AND P0, PT, R8, R9, PT", "BAR.SYNC R8"], None),
        ([PRODUCT, "SHFL.BFLY PT, R9, R0, 0x1, 0x1f"], "SHFL"),
        ([PRODUCT, "HGMMA.64x32x16.F32 R0, gdesc[UR8], R0"], "HGMMA"),
        ([PRODUCT, f"{WAIT}0", "MOV R8, R0"], None),
        ([PRODUCT, f"@P0 {WAIT}0", "MOV R8, R0"], "MOV"),
        ([PRODUCT, f"{WAIT}1", "MOV R8, R0"], "MOV"),
        ([PRODUCT, OTHER, f"{WAIT}1", "MOV R8, R0"], None),
        ([PRODUCT.removesuffix(", gsb0"), f"{WAIT}0", "MOV R8, R0"], "MOV"),
        ([".L_x_0:", "LDSM.16.M88.4 R8, [R0]", f"{WAIT}0", PRODUCT, "@P0 BRA `(.L_x_0)"], "LDSM"),
        ([".L_x_0:", f"{WAIT}0", "LDSM.16.M88.4 R8, [R0]", PRODUCT, "@P0 BRA `(.L_x_0)"], None),
        ([PRODUCT, "@P0 BRA `(.L_x_0)", OTHER, ".L_x_0:", f"{WAIT}1", "MOV R8, R0"], "MOV"),
        ([PRODUCT, "BRA `(.L_x_0)", "MOV R8, R0", ".L_x_0:", "EXIT", "MOV R8, R0"], None),
        ([PRODUCT, "@P0 EXIT", "MOV R8, R0"], "MOV"),
    ],
)
def test_overwrites_are_found_on_every_path(lines, found):
    sass = "\n".join(line if line.endswith(":") else f"  /*00a0*/  {line} ;" for line in lines)
    instruction = _operands.overwrite_in(sass)
    assert instruction.startswith(found) if found else instruction is None


@pytest.mark.gpu
@pytest.mark.parametrize("path", ["", OLD], ids=["chosen", "old"])
def test_a_copied_operand_gives_the_right_product(path, monkeypatch):
    import torch

    monkeypatch.setenv("TRITON_PTXAS_PATH", path)
    a, b, out = (torch.from_numpy(x).cuda() for x in operands())
    with warnings.catch_warnings(action="ignore"):
        tw.kernel(copying)[528](a, b, out, 64)
    assert torch.equal(out, 8 * (a.float().view(64, 8, 64).sum(1) @ b.float().T))


@tw.kernel
def store_on_either_side(x, out, is_doubled):
    buffer = tw.shared((64, 128), x.dtype)
    for i in range(x.shape[0]):
        buffer.store(x.load((i, 0, 0), (64, 128)))
        if is_doubled[i]:
            out.store((i, 0, 0), 2 * buffer.load())
        else:
            out.store((i, 1, 0), buffer.load())


def test_no_masked_store_comes_just_before_a_jump():
    """ptxas would branch on the mask, and in a large kernel it has then left the lanes apart."""
    x, out = np.zeros((3, 64, 128), np.float16), np.zeros((3, 4, 128), np.float16)
    ptx = store_on_either_side.compile(x, out, np.zeros(3, bool)).asm["ptx"]
    code = re.sub(r"\s*(//|\.loc).*", "", ptx)
    assert len(re.findall(r"@%p\d+ st\.global.*\s+bar\.warp\.sync", code)) == 2
