"""The one place where the package takes MLIR's Python bindings from.

Import them from here, as in `from tilewright._mlir import ir, arith`.

Our extension works with one build of the bindings only. A checkout finds that build installed as `mlir`. A
wheel carries a copy under another name, and uses it unless the installed `mlir` is the very same build. So
it never imports, hides or disturbs a different `mlir`.
"""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

BUNDLE = Path(__file__).with_name("_bundle")  # tools/wheel/bundle.py fills this.
BUNDLED_NAME = "twir"  # As long as "mlir", which it replaces inside the libraries.


def fingerprint(package: Path) -> str | None:
    """Tells builds of the bindings apart, by their main library's size and the head of its symbol table."""
    library = package / "_mlir_libs" / "libMLIRPythonCAPI.so.19.1"
    if not library.is_file():
        return None
    with library.open("rb") as file:
        return f"{library.stat().st_size} {hashlib.sha256(file.read(1 << 20)).hexdigest()}"


def _choose_package() -> str:
    if not BUNDLE.is_dir():
        return "mlir"
    try:
        installed = importlib.util.find_spec("mlir")
    except ValueError:  # A module of that name was made by hand.
        installed = None
    folders = (installed and installed.submodule_search_locations) or ()
    if any(fingerprint(Path(folder)) == (BUNDLE / "fingerprint").read_text() for folder in folders):
        return "mlir"
    package = ModuleType(BUNDLED_NAME)
    package.__path__ = [str(BUNDLE / BUNDLED_NAME)]
    sys.modules[BUNDLED_NAME] = package
    core = importlib.import_module(f"{BUNDLED_NAME}._mlir_libs._mlir")
    core.globals.dialect_search_modules = [f"{BUNDLED_NAME}.dialects"]
    return BUNDLED_NAME


PACKAGE = _choose_package()


def load(name: str) -> Any:
    """Imports a module of the bindings, such as "dialects.arith"."""
    return importlib.import_module(f"{PACKAGE}.{name}")


def load_extension() -> Any:
    """Imports the form of our extension that is linked to these bindings."""
    try:
        load("ir")  # The extension finds its libraries among those that this loads.
        return importlib.import_module(f"tilewright{'' if PACKAGE == 'mlir' else '._bundle'}._native")
    except ImportError as error:
        remedy = (
            "install the wheel again" if BUNDLE.is_dir() else "run `make build`, and use .conda/bin/python"
        )
        raise ImportError(f"Tilewright's compiler cannot be loaded ({error}); {remedy}") from None


def __getattr__(name: str) -> Any:
    """Gives `ir`, `passmanager`, or the upstream dialect of that name."""
    if name.startswith("_"):
        raise AttributeError(name)
    return load(name if name in ("ir", "passmanager") else f"dialects.{name}")
