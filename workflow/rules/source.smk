# Rules that fetch or generate the built-in data sets and the pretrained text encoders.
#
# A `Stage` looks up each job's inputs, command and resources in the plan that fairsure made from
# the config. `{out}` is the results folder, and `{job}` is a job's name with a hash of its settings
# and inputs.

DOWNLOAD = Stage(pipeline, "download")


rule download:
    """Fetch a data set or an encoder, or take a generated data set from the input `made_up`.

    It runs on the submitting host, since a cluster's compute nodes are often offline.
    """
    input:
        made_up=DOWNLOAD.input("made_up"),
    output:
        folder=directory("{out}cache/download/{job}"),
        record="{out}cache/download/{job}/record.json",
    log:
        "{out}logs/download/{job}.log",
    retries: 0
    localrule: True
    conda:
        pipeline.environment
    params:
        command=DOWNLOAD.command,
    shell:
        RUN_WITH_LOG


GENERATE = Stage(pipeline, "generate")


rule generate:
    """Write small made-up data sets or tiny encoders, for a test run that needs no network."""
    output:
        folder=directory("{out}cache/generate/{job}"),
        record="{out}cache/generate/{job}/record.json",
    log:
        "{out}logs/generate/{job}.log",
    localrule: True
    conda:
        pipeline.environment
    params:
        command=GENERATE.command,
    shell:
        RUN_WITH_LOG
