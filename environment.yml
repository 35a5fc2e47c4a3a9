# conda env create -f environment.yml && conda activate cldps && make demo VENV=
name: cldps
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - make
  - pip
  - pip: # conda-forge's builds of the libraries trail the releases that pyproject.toml asks for
      - --editable .[notebooks,rooms]
