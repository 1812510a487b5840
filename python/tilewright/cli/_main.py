"""The commands `compile`, `explain` and `layout`."""

import argparse
import json
import os
import shutil
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tilewright as tw
from tilewright._files import write_atomically
from tilewright.runtime._ptxas import TARGETS


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command. The status is 0, or 1 if the input was refused, or 2 if the command line was."""
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough. Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except tw.CompileError as error:
        print(error, file=sys.stderr)
        return 1
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        cause = (
            f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        )
        print(f"tilewright: error: {cause}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tilewright", description="Compiles and explains GPU tile kernels.")
    parser.add_argument("--version", action="version", version=f"tilewright {tw.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, run: Any, purpose: str, reads_kernel: bool = False) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        command.set_defaults(run=run)
        if reads_kernel:
            command.add_argument(
                "file", metavar="FILE", help="a .mlir or .ttgir file, or - for standard input"
            )
            command.add_argument("--target", choices=TARGETS, default="sm_90a", help="default: sm_90a")
            command.add_argument("--shared-budget", type=int, metavar="BYTES", help="limit on shared memory")
            command.add_argument("--no-schedule", action="store_true", help="leave plain loops as written")
            command.add_argument("--num-stages", type=int, metavar="N", help="default: what fits")
            command.add_argument("--fp8-wgmma", action="store_true", help="allow wgmma's shorter fp8 sums")
        return command

    command = add("compile", _compile, "compile a kernel", reads_kernel=True)
    command.add_argument(
        "--emit",
        choices=("ptx", "cubin", "sass", "kernel"),
        help="'kernel' is the file that Kernel.load reads; default: by the suffix of OUT, else ptx",
    )
    command.add_argument("-o", "--output", metavar="OUT", help="default: standard output")

    command = add("explain", _explain, "list a kernel's conversions, accesses and buffers", reads_kernel=True)
    command.add_argument("--json", action="store_true", help="print the same facts as JSON")

    command = add("layout", _layout, "show where a layout puts each element")
    command.add_argument("attribute", metavar="ATTR", help="a layout, in our spelling or Triton's")
    command.add_argument("--shape", required=True, help="the tile's extents: 128x64, 128X64 or 128,64")
    form = command.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the bases")
    form.add_argument("--svg", metavar="OUT", help="write a picture")
    command.add_argument(
        "--element-bits", type=int, choices=(8, 16, 32, 64), help="decides the banks of a shared layout"
    )
    command.add_argument("--color", choices=("auto", "always", "never"), default="auto")
    return parser


def _kernel(options: argparse.Namespace) -> "tw.Kernel":
    source = "/dev/stdin" if options.file == "-" else options.file
    return tw.compile(
        Path(source),
        options.target,
        shared_budget=options.shared_budget,
        schedule=not options.no_schedule,
        num_stages=options.num_stages,
        fp8_wgmma=options.fp8_wgmma,
    )


def _compile(options: argparse.Namespace) -> None:
    suffix = os.path.splitext(options.output or "")[1]
    form = options.emit or {".cubin": "cubin", ".sass": "sass", ".twk": "kernel"}.get(suffix, "ptx")
    if form in ("cubin", "kernel") and options.output is None and sys.stdout.isatty():
        raise ValueError(f"a {form} is binary; name a file with -o")
    if options.output and os.path.realpath(options.output) == os.path.realpath(options.file):
        raise ValueError(f"-o would overwrite the input, {options.file}; name another file")
    kernel = _kernel(options)
    code = kernel._to_bytes() if form == "kernel" else kernel.asm[form]
    _write(options.output, code.encode() if isinstance(code, str) else code)


def _explain(options: argparse.Namespace) -> None:
    explanation = _kernel(options).explain()
    print(json.dumps(explanation.data, indent=2) if options.json else explanation)


def _layout(options: argparse.Namespace) -> None:
    layout = tw.Layout.parse(options.attribute, options.shape)
    if options.json:
        print(json.dumps(layout.bases))
    elif options.svg is not None:
        _write(options.svg, layout.svg(element_bits=options.element_bits).encode())
    else:
        screen = sys.stdout.isatty()
        automatic = screen and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        color = automatic if options.color == "auto" else options.color == "always"
        width = shutil.get_terminal_size().columns if screen or color else None
        print(layout.text(color=color, width=width, element_bits=options.element_bits))


def _write(path: str | None, data: bytes) -> None:
    if path is None or path == "-":
        sys.stdout.buffer.write(data)
    else:
        write_atomically(path, data)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(message if "warning:" in str(message) else f"warning: {message}", file=sys.stderr)
