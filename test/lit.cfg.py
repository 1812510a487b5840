"""Runs the IR tests: `lit test`. They use the build in $TILEWRIGHT_BUILD, by default build/."""

import os
import sys
from pathlib import Path

import lit.formats

root = Path(__file__).resolve().parents[1]
build = Path(os.environ.get("TILEWRIGHT_BUILD", root / "build")).resolve()

config.name = "tilewright"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".ttgir"]
config.excludes = ["data", "Inputs"]
config.test_source_root = str(root / "test")
config.test_exec_root = str(build / "test")
config.substitutions.append(("%data", str(root / "test" / "data")))

# FileCheck, not and split-file come with LLVM.
tools = [build / "bin", Path(sys.prefix, "libexec", "llvm"), Path(sys.prefix, "bin")]
config.environment["PATH"] = os.pathsep.join([*map(str, tools), config.environment["PATH"]])
config.environment["PYTHONPATH"] = str(root / "python")
