# Rules that read, check and split the rows of a data set.
#
# A `Stage` looks up each job's inputs, command and resources in the plan that fairsure made from
# the config. `{out}` is the results folder, and `{job}` is a job's name with a hash of its settings
# and inputs.

PREPARE = Stage(pipeline, "prepare")


rule prepare:
    """Read a data set, check its rows, and divide them into splits such as train and test.

    A job for out-of-distribution feature columns takes its preprocessing from the input `labelled`,
    which is the job for the labelled rows.
    """
    input:
        download=PREPARE.input("download"),
        labelled=PREPARE.input("labelled"),
    output:
        folder=directory("{out}cache/prepare/{job}"),
        rows="{out}cache/prepare/{job}/rows.parquet",
        inputs="{out}cache/prepare/{job}/inputs.parquet",
    log:
        "{out}logs/prepare/{job}.log",
    conda:
        pipeline.environment
    resources:
        mem_mb=PREPARE.memory_mb,
        runtime=PREPARE.minutes,
    params:
        command=PREPARE.command,
    shell:
        RUN_WITH_LOG


RESAMPLE = Stage(pipeline, "resample")


rule resample:
    """Draw rows in which one group has a given share of each class.

    The jobs for all such shares draw from the same rows, so the texts are encoded only once.
    """
    input:
        prepare=RESAMPLE.input("prepare"),
    output:
        folder=directory("{out}cache/resample/{job}"),
        rows="{out}cache/resample/{job}/rows.parquet",
    log:
        "{out}logs/resample/{job}.log",
    conda:
        pipeline.environment
    resources:
        mem_mb=RESAMPLE.memory_mb,
        runtime=RESAMPLE.minutes,
    params:
        command=RESAMPLE.command,
    shell:
        RUN_WITH_LOG
