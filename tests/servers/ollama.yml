# Ollama and llama.cpp each bring a libggml, so they cannot share an environment.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ollama=*=cpu*
