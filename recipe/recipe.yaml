context:
  version: "0.3.0"

package:
  name: cudnn-ffi
  version: ${{ version }}

source:
  path: ..

build:
  number: 0
  noarch: python
  script: python -m pip install . --no-deps --no-build-isolation
  python:
    entry_points:
      - cudnn-ffi = cudnn_ffi._cli:main

requirements:
  host:
    - python >=3.10
    - pip
    - hatchling >=1.27
    - cffi >=1.17
  # No cudnn here: one build serves whichever release the environment has.
  run:
    - python >=3.10
    - cffi >=1.17
    - numpy >=1.26
    - packaging >=22
    - platformdirs >=3
  run_constraints:
    - onnx >=1.21  # for cudnn_ffi.onnx

tests:
  - python:
      imports:
        - cudnn_ffi
  - script:
      - cudnn-ffi api cudnnCreate
  - if: linux
    then:
      requirements:
        run:
          - cudnn
      script:
        - cudnn-ffi doctor
        - cudnn-ffi check

about:
  summary: NVIDIA cuDNN 7, 8 and 9 from Python, through one API with feature flags
  license: MIT
  license_file: LICENSE
