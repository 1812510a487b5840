"""Runs NVIDIA's assembler and disassembler, and reads what the assembler has to say."""

import re
import subprocess
import tempfile
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from tilewright._errors import CompileError
from tilewright.runtime import _assemblers, _operands, _triton, _widening
from tilewright.runtime._assemblers import Assembler, Release

TARGETS = ("sm_80", "sm_89", "sm_90a", "sm_100a")

_MOST_REGISTERS, _REGISTER_FILE = 255, 65536
_FIRST_WITH_FABRIC = (13, 4)
_PACKAGE = str(Path(__file__).parents[1])
_PRODUCT_BEFORE_ANOTHER = re.compile(r"^\s*wgmma\.mma_async[^;]*;(?!\s*wgmma\.commit_group)", re.MULTILINE)

# ptxas succeeds after each of these remarks, with a kernel that is slower than the one written.
_ADVICE = {
    "C7507": "raise the role's budget, or use a smaller accumulator",
    "C7508": "give the kernel a register cap",
    "C7510": "remove calls, such as a print, from the kernel",
    "C7511": "give the warps more registers, or use a smaller accumulator",
    "C7514": "wait for the wgmma before reading its accumulator",
    "C7515": "wait for the wgmma before writing its accumulator",
    "C7517": "wait for each wgmma, and give an accumulator in flight to one other at most",
}


@dataclass(frozen=True)
class Binary:
    """A cubin and what the assembler reported."""

    cubin: bytes
    registers: int  # For each thread.
    spill_bytes: int  # Stored to local memory by each thread, for want of registers.
    warnings: tuple[str, ...]
    release: Release = ()  # Of ptxas. Empty in a file from before SASS was checked for overwritten operands.
    is_widening_checked: bool = True  # False in a file from before that was.

    def warn(self) -> None:
        warn(self.warnings)


def warn(messages: Iterable[str]) -> None:
    """Issues warnings, at the innermost line that is not Tilewright's."""
    for message in messages:
        warnings.warn(message, RuntimeWarning, skip_file_prefixes=(_PACKAGE,))


def assemble(name: str, ptx: str, target: str) -> Binary:
    """Assembles the kernel `name`, with line information. Raises CompileError if ptxas refuses it."""
    ptxas = _assemblers.choose(target)
    if ptxas.release < _FIRST_WITH_FABRIC and "\n.version 9.3\n" in ptx:
        raise CompileError(
            f"{name} uses the fabric proxy, which ptxas {spell(ptxas.release)} lacks; use ptxas "
            f"{spell(_FIRST_WITH_FABRIC)} or later (pip install -U nvidia-cuda-nvcc), which needs a driver "
            "for CUDA 13"
        )
    binary = _with_sound_products(ptxas, name, ptx, target)
    if _widening.occurs_in(ptx) and _widening.takes_constant(disassemble(binary.cubin)):
        return _with_sound_products(ptxas, name, _widening.hide_sources(ptx), target)
    return binary


def _with_sound_products(ptxas: Assembler, name: str, ptx: str, target: str) -> Binary:
    if ptxas.release >= _assemblers.FIRST_SOUND:
        return _assemble_with(ptxas, name, _keep_products_apart(ptx), target)
    binary = _assemble_with(ptxas, name, ptx, target)
    if not _operands.reads_registers(ptx) or not _operands.overwrite_in(disassemble(binary.cubin)):
        return binary
    binary = _assemble_with(ptxas, name, _operands.wait_at_once(ptx), target)
    fault = f"ptxas {spell(ptxas.release)} overwrites the registers that a wgmma of {name} is reading"
    remedy = (
        f"pass A in a buffer, or use ptxas {spell(_assemblers.FIRST_SOUND)} or later (pip install -U "
        "nvidia-cuda-nvcc), which needs a driver for CUDA 13"
    )
    if instruction := _operands.overwrite_in(disassemble(binary.cubin)):
        raise CompileError(f"{fault}, with `{instruction}`; {remedy}")
    slower = f"{fault}, so each product with A in registers now waits for its own end; for speed, {remedy}"
    return replace(binary, warnings=(*binary.warnings, slower))


def _keep_products_apart(ptx: str) -> str:
    """From 13.3 on, ptxas may take two wgmma in a row for one, even if their descriptors differ.

    It compares none across a warp barrier, which costs a NOP. Every line keeps its number.
    """
    return _PRODUCT_BEFORE_ANOTHER.sub(r"\g<0> bar.warp.sync -1;", ptx)


def spell(release: Release) -> str:
    return ".".join(map(str, release[:2]))


def _assemble_with(ptxas: Assembler, name: str, ptx: str, target: str) -> Binary:
    binary = _run_ptxas(ptxas, name, ptx, target)
    if (
        binary.spill_bytes
        and binary.registers < _MOST_REGISTERS
        and not re.search(r"\.m(axnreg|inncta)", ptx)
    ):
        # Left to itself, ptxas may spill so that more blocks fit on an SM. Say that one is enough.
        roomy = _run_ptxas(ptxas, name, ptx, target, "--minnctapersm=1")
        binary = min(binary, roomy, key=lambda b: b.spill_bytes)
    return binary


def _run_ptxas(ptxas: Assembler, name: str, ptx: str, target: str, *options: str) -> Binary:
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        Path(folder, "kernel.ptx").write_text(ptx, encoding="utf-8")
        # Relative paths keep the folder's random name out of the cubin.
        command = [
            ptxas.path,
            "-v",
            "-lineinfo",
            f"-arch={target}",
            *options,
            "kernel.ptx",
            "-o=kernel.cubin",
        ]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise CompileError(_refusal(name, ptx, done.stderr or f"it ended with status {done.returncode}"))
        cubin = Path(folder, "kernel.cubin").read_bytes()
    return Binary(cubin, *read_report(name, done.stdout + done.stderr), ptxas.release)


def read_report(name: str, report: str) -> tuple[int, int, tuple[str, ...]]:
    """Returns the registers, the spilled bytes and the warnings in the output of `ptxas -v`."""
    registers = max(map(int, re.findall(r"Used (\d+) registers", report)), default=0)
    spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
    messages = []
    if spilled:
        messages.append(
            f"{name} spills {spilled} bytes a thread from its {registers} registers to local memory, which "
            "is slow; use smaller tiles or more warps"
        )
    for code, text in dict(re.findall(r"\(?(C75\d\d)\)?:? *(.*)", report)).items():
        advice = f"; {_ADVICE[code]}" if code in _ADVICE else ""
        messages.append(f"ptxas says of {name}: {text.rstrip('. ')} ({code}){advice}")
    return registers, spilled, tuple(messages)


def _too_few_registers(name: str, given: int, needed: int) -> str:
    """ptxas holds each instruction to the registers at launch, even where a role's budget is larger."""
    warps = _REGISTER_FILE // (needed + -needed % 8) // 128 * 4
    return (
        f"one instruction of {name}, such as a wgmma, needs {needed} registers a thread, but the block "
        f"starts with {given}, and ptxas does not count a role's budget here (C7602); use a narrower "
        f"product, such as two of N = 128 for one of 256, or at most {warps} warps and no max_registers "
        f"below {needed}"
    )


def _refusal(name: str, ptx: str, report: str) -> str:
    """ptxas's first errors, each with the line of PTX that it names."""
    if found := re.search(r"C7602.*?registers \((\d+)\).*?target of (\d+)", report):
        return _too_few_registers(name, int(found[1]), int(found[2]))
    lines, shown = ptx.split("\n"), [f"ptxas refused {name}:"]
    for message in [m for m in report.splitlines() if not m.startswith("ptxas info")][:8]:
        shown.append(f"  {message}")
        if (found := re.search(r", line (\d+);", message)) and int(found[1]) <= len(lines):
            shown.append(f"      {lines[int(found[1]) - 1].strip()}")
    return "\n".join(shown)


def disassemble(cubin: bytes) -> str:
    """Returns the SASS of a cubin."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [str(_triton.tool("nvdisasm")), "-c", file.name]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"nvdisasm cannot read the cubin: {done.stderr.strip()}")
    return done.stdout
