# Everything weft builds with, apart from the system's C++ compiler and an optional CUDA toolkit.
channels:
  - conda-forge
dependencies:
  - bazel=7.7.1
  - benchmark=1.9.5
  - catch2=3.16.0
  - cli11=2.7.2
  - dlpack=1.3
  - fmt=12.2.0
  - libabseil=20260107.1
  - libboost-headers=1.91.0
  - libcurl=8.23.0
  - libhwy=1.4.0
  - libutf8proc=2.11.3
  - nlohmann_json=3.12.0
  - onednn=3.13.4=*omp*
  - openmpi=5.0.11
  - openssl=3.6.5
  - pcre2=10.47
  - simdutf=8.2.0
