PREPARE = Stage(study, "prepare")


rule prepare:
    """A source to checked rows in splits."""
    input:
        download=PREPARE.input("download"),
        labelled=PREPARE.input("labelled"),
    output:
        directory("{out}cache/prepare/{job}"),
    log:
        "{out}logs/prepare/{job}.log",
    conda:
        own_environment
    resources:
        mem_mb=PREPARE.memory,
        runtime=PREPARE.minutes,
    params:
        command=PREPARE.command,
    shell:
        RUN
