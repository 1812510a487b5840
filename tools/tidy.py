"""Runs clang-tidy on the C++, after a build.

    python tools/tidy.py BUILD [FOLDER ...]

Parsing MLIR's headers takes most of clang-tidy's time. So it checks one generated file for each folder,
which includes all of that folder's sources. File-local names must therefore differ within a folder.
"""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = (
    "passes",
    "dialect/tile",
    "dialect/hopper",
    "dialect/triton",
    "dialect/layout",
    "python/native",
    "simulator",
)


def clang_flags(command: list[str]) -> list[str]:
    """The flags that decide what the code means, and the headers of the compiler that built it."""
    flags = [flag for flag in command if flag.startswith(("-D", "-I", "-std=", "-march="))]
    folders = [command[i + 1] for i, flag in enumerate(command) if flag == "-isystem"]
    compiler = next(word for word in command if word.endswith("++"))
    probe = subprocess.run([compiler, "-xc++", "-E", "-v", os.devnull], capture_output=True, text=True)
    builtin = probe.stderr.partition("<...> search starts here:")[2].partition("End of search list")[0]
    folders += [line.strip() for line in builtin.strip().splitlines()]
    return [*flags, "-nostdinc", *(f"-isystem{folder}" for folder in folders)]


def check(build: Path, folder: str) -> bool:
    entries = json.loads((build / "compile_commands.json").read_text())
    entries = [entry for entry in entries if Path(entry["file"]).is_relative_to(ROOT / folder)]
    unity = build / f"tidy_{Path(folder).name}.cpp"
    sources = dict.fromkeys(entry["file"] for entry in entries)
    flags = clang_flags(shlex.split(entries[0]["command"]))
    if folder == "simulator":
        # Its build lists few sources, since it joins them. And clang cannot read GCC's intrinsics.
        sources = dict.fromkeys(sorted((ROOT / folder).rglob("*.cpp")))
        flags.insert(0, f"-isystem{sys.prefix}/lib/clang/19/include")
    unity.write_text("".join(f'#include "{source}" // NOLINT\n' for source in sources))
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(unity), "--", *flags]
    return subprocess.run(command).returncode == 0


def main() -> None:
    build, folders = Path(sys.argv[1]).resolve(), sys.argv[2:] or FOLDERS
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda folder: check(build, folder), folders))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
