# Rules that train models, each with one debiasing method and one seed.
#
# The inputs `prepare` and `encode` are the rows and their features or tokens. The input `tuned`
# holds the winning values of a hyperparameter search, if there is one.
#
# A `Stage` looks up each job's inputs, command and resources in the plan that fairsure made from
# the config. `{out}` is the results folder, and `{job}` is a job's name with a hash of its settings
# and inputs.

TRAIN = Stage(pipeline, "train")


rule train:
    """Train the neural network. A killed job resumes from its last epoch."""
    input:
        prepare=TRAIN.input("prepare"),
        encode=TRAIN.input("encode"),
        tuned=TRAIN.input("tuned"),
    output:
        folder=directory("{out}cache/train/{job}"),
        record="{out}cache/train/{job}/record.json",
    log:
        "{out}logs/train/{job}.log",
    priority: TRAIN.training_priority
    group:
        TRAIN.group
    conda:
        pipeline.environment
    threads: TRAIN.threads
    resources:
        **TRAIN.gpu_resources(),
        mem_mb=TRAIN.memory_mb,
        runtime=TRAIN.minutes,
        turn=TRAIN.turn,
    params:
        command=TRAIN.command,
    shell:
        RUN_WITH_LOG


REFIT = Stage(pipeline, "refit")


rule refit:
    """Fit a new last layer for a network that was trained with no debiasing.

    It works on that network's stored hidden states, which are the input `predict`.
    """
    input:
        prepare=REFIT.input("prepare"),
        predict=REFIT.input("predict"),
        tuned=REFIT.input("tuned"),
    output:
        folder=directory("{out}cache/refit/{job}"),
        record="{out}cache/refit/{job}/record.json",
    log:
        "{out}logs/refit/{job}.log",
    priority: 3
    conda:
        pipeline.environment
    resources:
        mem_mb=REFIT.memory_mb,
        runtime=REFIT.minutes,
    params:
        command=REFIT.command,
    shell:
        RUN_WITH_LOG


FAIRLIB = Stage(pipeline, "fairlib")


rule fairlib:
    """Train the network with the fairlib library, in place of `train`, for `engine: fairlib`."""
    input:
        prepare=FAIRLIB.input("prepare"),
        encode=FAIRLIB.input("encode"),
        tuned=FAIRLIB.input("tuned"),
    output:
        folder=directory("{out}cache/fairlib/{job}"),
        record="{out}cache/fairlib/{job}/record.json",
    log:
        "{out}logs/fairlib/{job}.log",
    conda:
        "../../envs/fairlib.yaml"
    resources:
        mem_mb=FAIRLIB.memory_mb,
        runtime=FAIRLIB.minutes,
    params:
        command=FAIRLIB.command,
    shell:
        RUN_WITH_LOG


FIT = Stage(pipeline, "fit")


rule fit:
    """Fit a classifier other than the network, such as boosted trees, and store its outputs."""
    input:
        prepare=FIT.input("prepare"),
        encode=FIT.input("encode"),
    output:
        folder=directory("{out}cache/fit/{job}"),
        logits_and_hidden="{out}cache/fit/{job}/outputs.parquet",
    log:
        "{out}logs/fit/{job}.log",
    priority: 3
    conda:
        pipeline.environment
    resources:
        mem_mb=FIT.memory_mb,
        runtime=FIT.minutes,
    params:
        command=FIT.command,
    shell:
        RUN_WITH_LOG


BASELINE = Stage(pipeline, "baseline")


rule baseline:
    """Fit a simple scikit-learn classifier to compare with, if `fit` supplies none."""
    input:
        prepare=BASELINE.input("prepare"),
        encode=BASELINE.input("encode"),
    output:
        folder=directory("{out}cache/baseline/{job}"),
        record="{out}cache/baseline/{job}/record.json",
    log:
        "{out}logs/baseline/{job}.log",
    priority: 3
    conda:
        pipeline.environment
    resources:
        mem_mb=BASELINE.memory_mb,
        runtime=BASELINE.minutes,
    params:
        command=BASELINE.command,
    shell:
        RUN_WITH_LOG
