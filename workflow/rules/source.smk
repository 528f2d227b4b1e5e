rule download:
    """Runs on the submitting host, since compute nodes are often offline."""
    input:
        study.inputs("download"),
    output:
        directory("{out}cache/download/{job}"),
    log:
        "{out}logs/download/{job}.log",
    retries: 0
    localrule: True
    conda:
        own_environment
    params:
        plan=study.frozen,
        job=study.id("download"),
    shell:
        RUN


rule generate:
    """The miniature's made-up sources and encoders."""
    input:
        study.inputs("generate"),
    output:
        directory("{out}cache/generate/{job}"),
    log:
        "{out}logs/generate/{job}.log",
    localrule: True
    conda:
        own_environment
    params:
        plan=study.frozen,
        job=study.id("generate"),
    shell:
        RUN
