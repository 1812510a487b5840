name: tilewright
channels:
  - conda-forge
dependencies:
  - python=3.12
  - mlir-python-bindings=19.1.7
  - mlir=19.1.7
  - llvmdev=19.1.7
  - clang-tools=19.1.7
  - gxx_linux-64=13
  - cmake
  - ninja
  - ccache
  - pybind11=2.13.6
  - pytorch-cpu
  - numpy
  - pip
