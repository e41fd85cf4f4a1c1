# The checkers that .ci/lint runs, and Doxygen for tools/api_reference/generate.
channels:
  - conda-forge
dependencies:
  - buildifier=8.5.1
  - clang=22.1.0
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - doxygen=1.18.0
  - mypy=2.3.0
  - ruff=0.16.9
