channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu
  - jax
  - jaxlib=*=cpu*
  - ray-core
  - optuna
