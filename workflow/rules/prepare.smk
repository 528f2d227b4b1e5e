rule prepare:
    """A source to checked rows in splits."""
    input:
        study.inputs("prepare"),
    output:
        directory("{out}cache/prepare/{job}"),
    log:
        "{out}logs/prepare/{job}.log",
    conda:
        own_environment
    resources:
        mem_mb=study.memory("prepare"),
        runtime=study.minutes("prepare"),
    params:
        plan=study.frozen,
        job=study.id("prepare"),
    shell:
        RUN
