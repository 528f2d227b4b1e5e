# The pipeline's environment. After creating it: pip install --no-deps -e .
name: fairsure
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --requirement requirements.lock
