# tools/environment.py installs this with any conda tool, or with none. Keep one package a line.
name: tilewright
channels:
  - conda-forge
dependencies:
  # The only Python that these bindings are built for. The wheel serves others too.
  - python=3.12
  - mlir-python-bindings=19.1.7
  - mlir=19.1.7
  - llvmdev=19.1.7
  - gxx_linux-64=13
  - cmake=4
  - ninja=1
  # Building a wheel needs nothing below this line.
  - ccache=4
  - clang-19=19.1.7
  - clang-tools=19.1.7
  - numpy=2
  # On a machine with a GPU, tools/environment.py installs a CUDA build of torch in place of this.
  - pytorch-cpu=2.8
  - pip
  - pip:
      - fla-core==0.6.2
      - import-linter==2.18
      - liger-kernel==0.8.7
      - lit==23.1.8
      - ml_dtypes==0.7.0
      - mypy==2.5.0
      - nvidia-cuda-nvcc==13.4.92
      - patchelf==0.19.3.0
      - pytest==9.2.0
      - pytest-xdist==3.9.0
      - ruff==0.17.8
      - scikit-build-core==1.2.1
      - tqdm==4.70.2
      - transformers==5.17.0
      - triton==3.6.0
