DOWNLOAD = Stage(study, "download")


rule download:
    """Runs on the submitting host, since compute nodes are often offline."""
    input:
        made_up=DOWNLOAD.input("made_up"),
    output:
        directory("{out}cache/download/{job}"),
    log:
        "{out}logs/download/{job}.log",
    retries: 0
    localrule: True
    conda:
        own_environment
    params:
        command=DOWNLOAD.command,
    shell:
        RUN


GENERATE = Stage(study, "generate")


rule generate:
    """The miniature's made-up sources and encoders."""
    output:
        directory("{out}cache/generate/{job}"),
    log:
        "{out}logs/generate/{job}.log",
    localrule: True
    conda:
        own_environment
    params:
        command=GENERATE.command,
    shell:
        RUN
