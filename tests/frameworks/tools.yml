channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - cloudpickle
  - hydra-core
  - ipykernel
  - openssh
  - optuna
  - parallel
  - pytest
