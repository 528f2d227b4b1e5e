# The paper's trainer, for `engine: fairlib`. fairlib.post-deploy.sh adds fairlib itself.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - nomkl
  - pytorch-cpu
  - transformers
  - pandas
  - scikit-learn<1.8
  - seaborn-base
  - pyyaml
  - tqdm
  - requests
  - pip
