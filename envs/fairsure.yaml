# The environment of the pipeline's jobs under `--sdm conda`: fairsure's dependencies, at the
# versions in requirements.lock. Snakemake copies this file, so it cannot refer to that one.
# fairsure itself is not installed here. A job runs the copy that planned it.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - concept-erasure==0.2.4
      - filelock==4.7.0
      - huggingface_hub==2.8.0
      - Jinja2==3.1.6
      - lightgbm==4.7.0
      - matplotlib==3.11.2
      - numpy==2.4.6
      - openpyxl==3.1.5
      - pandas==3.1.2
      - peft==0.22.0
      - pillow==13.0.0
      - platformdirs==4.16.0
      - pooch==1.9.0
      - protobuf==7.37.1
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - PyYAML==6.0.5
      - requests==2.34.2
      - rich==15.0.0
      - safetensors==0.8.0
      - scikit-learn==1.9.1
      - scipy==1.17.1
      - sentencepiece==0.2.3
      - snakemake==9.27.2
      - snakemake-executor-plugin-slurm==2.8.0
      - threadpoolctl==3.8.0
      - torch==2.13.0
      - transformers==5.27.1
      - typer==0.29.5
