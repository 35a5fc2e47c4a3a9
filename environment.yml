# conda env create -f environment.yml && conda activate cldps && make demo VENV=
name: cldps
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - make
  - filelock>=3.16
  - imagecodecs>=2024.9
  - numpy>=2.0
  - pillow>=11.3
  - pillow-heif>=1.0
  - pydantic>=2.9
  - safetensors>=0.4
  - scikit-image>=0.24
  - scipy>=1.13
  - tifffile>=2024.8
  - pytorch>=2.6
  - tqdm>=4.66
  - typer>=0.15
  - diffusers>=0.32
  - pandas>=2.2
  - timm>=1.0
  - torchmetrics>=1.6
  - torchvision>=0.21
  - ipywidgets>=8.1
  - jupyterlab>=4.2
  - matplotlib>=3.9
  - papermill>=2.6
  - seaborn>=0.13
  - pip
  - pip:
      - deepinv>=0.5,<0.6
      - lpips>=0.1.4
      - simplejpeg>=1.8
      - --editable .
