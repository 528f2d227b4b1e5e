# Rules that run trained models and store their outputs, so that later rules need no model.
#
# A `Stage` looks up each job's inputs, command and resources in the plan that fairsure made from
# the config. `{out}` is the results folder, and `{job}` is a job's name with a hash of its settings
# and inputs.

PREDICT = Stage(pipeline, "predict")
SAMPLE = Stage(pipeline, "sample")


rule predict:
    """Store a network's logits and hidden states as parquet files.

    It also makes the Monte Carlo dropout passes, unless the text encoder is fine-tuned. The input
    `refit` is a new last layer, if the debiasing method fits one. `outputs.parquet` has the test
    rows, and the other splits are in subfolders.
    """
    input:
        prepare=PREDICT.input("prepare"),
        encode=PREDICT.input("encode"),
        train=PREDICT.input("train"),
        refit=PREDICT.input("refit"),
    output:
        folder=directory("{out}cache/predict/{job}"),
        logits_and_hidden="{out}cache/predict/{job}/outputs.parquet",
    log:
        "{out}logs/predict/{job}.log",
    priority: 1
    group:
        PREDICT.group
    conda:
        pipeline.environment
    threads: PREDICT.threads
    resources:
        **PREDICT.gpu_resources(),
        mem_mb=PREDICT.memory_mb,
        runtime=PREDICT.minutes,
        turn=PREDICT.turn,
    params:
        command=PREDICT.command,
    shell:
        RUN_WITH_LOG


rule sample:
    """Make the Monte Carlo dropout passes of a network whose text encoder is fine-tuned.

    They are slow, so this runs only if an uncertainty score needs them.
    """
    input:
        prepare=SAMPLE.input("prepare"),
        encode=SAMPLE.input("encode"),
        train=SAMPLE.input("train"),
        refit=SAMPLE.input("refit"),
    output:
        folder=directory("{out}cache/sample/{job}"),
        mc_logits="{out}cache/sample/{job}/mc_logits.parquet",
    log:
        "{out}logs/sample/{job}.log",
    priority: 1
    group:
        SAMPLE.group
    conda:
        pipeline.environment
    threads: SAMPLE.threads
    resources:
        **SAMPLE.gpu_resources(),
        mem_mb=SAMPLE.memory_mb,
        runtime=SAMPLE.minutes,
        turn=SAMPLE.turn,
    params:
        command=SAMPLE.command,
    shell:
        RUN_WITH_LOG


APPLY = Stage(pipeline, "apply")


rule apply:
    """Store the outputs on out-of-distribution rows of a classifier that is not the network."""
    input:
        prepare=APPLY.input("prepare"),
        encode=APPLY.input("encode"),
        fit=APPLY.input("fit"),
    output:
        folder=directory("{out}cache/apply/{job}"),
        logits_and_hidden="{out}cache/apply/{job}/outputs.parquet",
    log:
        "{out}logs/apply/{job}.log",
    priority: 1
    conda:
        pipeline.environment
    resources:
        mem_mb=APPLY.memory_mb,
        runtime=APPLY.minutes,
    params:
        command=APPLY.command,
    shell:
        RUN_WITH_LOG
