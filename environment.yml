name: adefs
channels:
  - conda-forge
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch=2.10
  - torchvision=0.25
  - fvcore=0.1.5
  - py-opencv=4.13
  - numpy=2.5
  - scipy=1.18
  - pillow=12.3
  - pycocotools=2.0.11
  - msgspec=0.21
  - pyyaml=6.0
  - nltk=3.10
  - timm=1.0.27
  - safetensors=0.8
  - pyarrow=24
  - matplotlib-base=3.11
  - jinja2=3.1
  - tqdm=4.70
  - tensorboard=2.20
  - onnx=1.21
  - onnxscript=0.5
  # Tests, benchmarks and checks
  - onnxruntime=1.24
  - scikit-learn=1.9
  - pytest=9.1
  - pytest-xdist=3.8
  - hypothesis=6
  - ruff=0.16
  - mypy=1.20
  - types-pyyaml
  - pip
  - setuptools=81
  - wheel
