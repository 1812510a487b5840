"""Builds Tilewright, and puts all that a wheel needs beyond the Python sources into a folder.

    python tools/wheel/bundle.py PACKAGE_FOLDER

A checkout's .conda and build/ are used if they are there; otherwise temporary ones are made. The folder gets
the generated Python, the simulator's engine, our library for an installed `mlir` of the same build, and
_bundle/ with:

    twir/            MLIR's Python bindings, renamed so that they can live beside another `mlir`
    lib/             the libraries, renamed for the same reason
    libtilewright.so our library again, linked to those
    tilewright-opt   linked to the same libraries
    licenses/        of all that is not ours

The result is the same whichever Python runs this.
"""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "python" / "tilewright"
LOADER = runpy.run_path(str(SOURCE / "_mlir.py"))

# The libraries that travel, and the conda package of each. C and C++ runtimes come from the system.
LIBRARIES = {
    "libMLIRPythonCAPI.so.19.1": "mlir-python-bindings",
    "libLLVM.so.19.1": "libllvm19",
    "libzstd.so.1": "zstd",
    "libz.so.1": "libzlib",
}
XML = "libxml2.so.16"


def run(*command: str | Path) -> None:
    subprocess.run(list(map(str, command)), check=True)


def output(*command: str | Path) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def private_name(library: str) -> str:
    return library.replace(".so", "-tilewright.so")


class Bundler:
    def __init__(self, environment: Path, package: Path) -> None:
        self.environment, self.package, self.bundle = environment, package, package / "_bundle"
        self.bindings = environment / "lib/python3.12/site-packages/mlir"
        (self.bundle / "lib").mkdir(parents=True)

    def tool(self, name: str) -> Path:
        return self.environment / "bin" / f"x86_64-conda-linux-gnu-{name}"

    def copy_stripped(self, source: Path, target: Path) -> None:
        run(self.tool("strip"), "--strip-unneeded", source, "-o", target)

    def add_binary(self, source: Path, target: Path) -> None:
        """Copies a binary into the bundle, and makes it use the bundle's libraries and bindings only."""
        self.copy_stripped(source, target)
        target.write_bytes(
            target.read_bytes().replace(b"mlir.ir\0", f"{LOADER['BUNDLED_NAME']}.ir\0".encode())
        )
        renames = [w for name in (*LIBRARIES, XML) for w in ("--replace-needed", name, private_name(name))]
        run("patchelf", *renames, target)
        folder = os.path.relpath(self.bundle / "lib", target.parent)
        run("patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{folder}", target)

    def add_libraries(self) -> None:
        for name, package in LIBRARIES.items():
            folder = self.bindings / "_mlir_libs" if "MLIR" in name else self.environment / "lib"
            target = self.bundle / "lib" / private_name(name)
            self.add_binary(folder / name, target)
            run("patchelf", "--set-soname", target.name, target)
            record = next((self.environment / "conda-meta").glob(f"{package}-[0-9]*.json"))
            licenses = Path(json.loads(record.read_text())["extracted_package_dir"], "info/licenses")
            if not licenses.is_dir():
                sys.exit(f"error: conda's cache has lost {licenses}; remove .conda and build again")
            shutil.copytree(licenses, self.bundle / "licenses" / package)

    def replace_xml(self, scratch: Path) -> None:
        """LLVM uses libxml2 only for Windows manifests. Empty symbols spare the wheel it, ICU and iconv."""
        needed = output(self.tool("nm"), "-Du", self.environment / "lib/libLLVM.so.19.1")
        symbols = re.findall(r" U (_*xml\w+)", needed)
        source = scratch / "xml.c"
        source.write_text("".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in symbols))
        target = self.bundle / "lib" / private_name(XML)
        run(self.tool("gcc"), "-shared", "-fPIC", "-nostdlib", source, "-o", target)
        run("patchelf", "--remove-rpath", target)

    def add_bindings(self) -> None:
        target = self.bundle / LOADER["BUNDLED_NAME"]
        shutil.copytree(
            self.bindings, target, ignore=shutil.ignore_patterns("__pycache__", "include", "*.so*")
        )
        for module in self.bindings.glob("_mlir_libs/_mlir*.so"):
            self.add_binary(module, target / "_mlir_libs" / module.name)
        (self.bundle / "fingerprint").write_text(LOADER["fingerprint"](self.bindings))

    def add_ours(self, build: Path) -> None:
        for generated in (*SOURCE.glob("dialects/_*_gen.py"), SOURCE / "language/_core/ods.py"):
            target = self.package / generated.relative_to(SOURCE)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(generated, target)
        library = SOURCE / "libtilewright.so"
        for binary in (library, SOURCE / "sim/_engine.abi3.so"):
            target = self.package / binary.relative_to(SOURCE)
            target.parent.mkdir(exist_ok=True)
            self.copy_stripped(binary, target)
            run("patchelf", "--remove-rpath", target)
        self.add_binary(library, self.bundle / library.name)
        self.add_binary(build / "bin/tilewright-opt-for-wheel", self.bundle / "tilewright-opt")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        environment, build = ROOT / ".conda", ROOT / "build"
        if not (build / "build.ninja").exists():
            environment, build = scratch / "conda", scratch / "build"
            run(sys.executable, ROOT / "tools/environment.py", environment, "--build-only")
        # pip's isolation must not reach the environment's Python, nor the user's flags its compiler.
        for name in ("PYTHONPATH", "CFLAGS", "CXXFLAGS", "LDFLAGS"):
            os.environ.pop(name, None)
        cmake = environment / "bin/cmake"
        if not (build / "build.ninja").exists():
            run(
                cmake, "-S", ROOT, "-B", build, "-G", "Ninja", "--toolchain", ROOT / "cmake/Environment.cmake"
            )
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
        run(cmake, "--build", build, "--parallel", jobs, "--target", "TilewrightWheelParts")

        bundler = Bundler(environment, Path(sys.argv[1]))
        bundler.add_libraries()
        bundler.replace_xml(scratch)
        bundler.add_bindings()
        bundler.add_ours(build)


if __name__ == "__main__":
    main()
