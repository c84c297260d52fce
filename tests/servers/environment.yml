channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - llama.cpp=*=cpu*
  - gguf
  - openai
  - websockets
