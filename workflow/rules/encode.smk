# The rule that turns texts or images into a model's input.
#
# A `Stage` looks up each job's inputs, command and resources in the plan that fairsure made from
# the config. `{out}` is the results folder, and `{job}` is a job's name with a hash of its settings
# and inputs.

ENCODE = Stage(pipeline, "encode")


rule encode:
    """Turn texts into tokens, or texts or images through a frozen encoder into features.

    It runs once for all debiasing methods and seeds. A job for out-of-distribution texts takes its
    encoder from the input `labelled`, which is the job for the labelled texts.
    """
    input:
        prepare=ENCODE.input("prepare"),
        encoder=ENCODE.input("encoder"),
        labelled=ENCODE.input("labelled"),
    output:
        folder=directory("{out}cache/encode/{job}"),
        record="{out}cache/encode/{job}/record.json",
    log:
        "{out}logs/encode/{job}.log",
    conda:
        pipeline.environment
    threads: ENCODE.threads
    resources:
        **ENCODE.gpu_resources(),
        mem_mb=ENCODE.memory_mb,
        runtime=ENCODE.minutes,
    params:
        command=ENCODE.command,
    shell:
        RUN_WITH_LOG
