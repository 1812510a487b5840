"""Finds MLIR's Python bindings, and the form of our library that is linked to the same MLIR.

Import the bindings from here, as in `from tilewright._mlir import ir`. Nothing is loaded before that.

Our library works with one build of MLIR only. A checkout finds that build installed as `mlir`. A wheel
carries a copy under another name, and uses it unless the installed `mlir` is the very same build. So it never
imports, hides or disturbs a different `mlir`.

The libraries serve every Python, but the bindings' extension modules serve only the one they were built for.
"""

import ctypes
import functools
import hashlib
import importlib
import importlib.util
import os
import platform
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType
from typing import Any

BUNDLE = Path(__file__).with_name("_bundle")  # tools/wheel/bundle.py fills this.
BUNDLED_NAME = "twir"  # As long as "mlir", which it replaces inside the libraries.
# The checked build names its own.
LIBRARY = Path(os.environ.get("TILEWRIGHT_LIBRARY") or Path(__file__).with_name("libtilewright.so"))
_MLIR_LIBRARY = "_mlir_libs/libMLIRPythonCAPI.so.19.1"
_REMEDY = "install the wheel again" if BUNDLE.is_dir() else "run `make build`, and use .conda/bin/python"


def fingerprint(package: Path) -> str | None:
    """Tells builds of the bindings apart, by their main library's size and the head of its symbol table."""
    library = package / _MLIR_LIBRARY
    if not library.is_file():
        return None
    with library.open("rb") as file:
        return f"{library.stat().st_size} {hashlib.sha256(file.read(1 << 20)).hexdigest()}"


@functools.cache
def _folder() -> Path:
    """The package of the bindings in use. In a checkout that has none, it does not exist."""
    try:
        installed = importlib.util.find_spec("mlir")
    except ValueError:  # A module of that name was made by hand.
        installed = None
    for folder in map(Path, (installed and installed.submodule_search_locations) or ()):
        found = fingerprint(folder)
        if found and (not BUNDLE.is_dir() or found == (BUNDLE / "fingerprint").read_text()):
            return folder
    return BUNDLE / BUNDLED_NAME


def has_bindings() -> bool:
    """Whether they can be imported in this Python."""
    return (_folder() / f"_mlir_libs/_mlir{EXTENSION_SUFFIXES[0]}").is_file()


@functools.cache
def _package() -> str:
    if not has_bindings():
        raise ImportError(
            "tilewright.dialects, tw.register and passes written in Python need MLIR's Python bindings, "
            f"which Tilewright does not have for this Python ({platform.python_version()}); "
            + ("use CPython 3.12 for those. All else works here" if BUNDLE.is_dir() else _REMEDY)
        )
    name = _folder().name
    if name == BUNDLED_NAME:
        package = ModuleType(name)
        package.__path__ = [str(_folder())]
        sys.modules.setdefault(name, package)
    settings = importlib.import_module(f"{name}._mlir_libs._mlir").globals
    if name == BUNDLED_NAME:
        settings.dialect_search_modules = [f"{name}.dialects"]
    settings.append_dialect_search_prefix("tilewright.dialects")  # Our ops then get their generated classes.
    return name


def load(name: str) -> Any:
    """Imports a module of the bindings, such as "dialects.arith"."""
    return importlib.import_module(f"{_package()}.{name}")


def is_instance(value: Any, name: str) -> bool:
    """Whether a value is of the class `ir.<name>`. This does not load the bindings."""
    ir = sys.modules.get(f"{_folder().name}.ir")
    return ir is not None and isinstance(value, getattr(ir, name, ()))


def load_library() -> ctypes.CDLL:
    """Loads the compiler, and MLIR and LLVM with it."""
    try:
        if _folder().name != BUNDLED_NAME:
            ctypes.CDLL(str(_folder() / _MLIR_LIBRARY))  # Ours finds it among those that are loaded.
        elif BUNDLE.is_dir():
            return ctypes.CDLL(str(BUNDLE / LIBRARY.name))
        return ctypes.CDLL(str(LIBRARY))
    except OSError as error:
        raise _not_loaded(error) from None


def build_stamp() -> str:
    """Tells builds of the compiler apart, and does not load it."""
    try:
        built = LIBRARY.stat()
    except OSError as error:
        raise _not_loaded(error) from None
    return f"{built.st_size} {built.st_mtime_ns}"


def _not_loaded(error: OSError) -> ImportError:
    return ImportError(f"Tilewright's compiler cannot be loaded ({error}); {_REMEDY}")


def __getattr__(name: str) -> Any:
    """Gives `ir`. Other names load nothing, since pickle may ask every module for any name."""
    if name != "ir":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return load(name)
