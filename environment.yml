# conda env create -f environment.yml, from the top of a checkout
name: knok-lab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.14
  - nodejs>=26 # builds the view
  - pip
  - pip:
      # conda-forge has no IREE, and its MLIR bindings are too old for IREE's modules.
      - .
