VET = Stage(study, "vet")


rule vet:
    """Says, ahead of training, which goals the sizes of the cells already rule out."""
    input:
        prepare=VET.input("prepare"),
    output:
        directory("{out}cache/vet/{job}"),
    log:
        "{out}logs/vet/{job}.log",
    priority: 10
    localrule: True
    conda:
        own_environment
    params:
        command=VET.command,
    shell:
        RUN


RECOMMEND = Stage(study, "recommend")


rule recommend:
    """The policy to deploy: a model, its thresholds and a gate."""
    input:
        score=RECOMMEND.input("score"),
        predict=RECOMMEND.input("predict"),
        prepare=RECOMMEND.input("prepare"),
        encode=RECOMMEND.input("encode"),
    output:
        directory("{out}cache/recommend/{job}"),
    log:
        "{out}logs/recommend/{job}.log",
    conda:
        own_environment
    resources:
        mem_mb=RECOMMEND.memory,
        runtime=RECOMMEND.minutes,
    params:
        command=RECOMMEND.command,
    shell:
        RUN


DEPLOY = Stage(study, "deploy")


rule deploy:
    """The chosen model as a self-contained folder in the cache."""
    input:
        recommend=DEPLOY.input("recommend"),
        prepare=DEPLOY.input("prepare"),
        encode=DEPLOY.input("encode"),
        predict=DEPLOY.input("predict"),
        train=DEPLOY.input("train"),
    output:
        directory("{out}cache/deploy/{job}"),
    log:
        "{out}logs/deploy/{job}.log",
    conda:
        own_environment
    resources:
        mem_mb=DEPLOY.memory,
        runtime=DEPLOY.minutes,
    params:
        command=DEPLOY.command,
    shell:
        RUN


INSTALL = Stage(study, "install")


rule install:
    """Copies it to model/. That is no output here, or Snakemake would delete the old one first."""
    input:
        deploy=INSTALL.input("deploy"),
        encode=INSTALL.input("encode"),
        started=study.started,
        missing=INSTALL.if_not_installed,
    output:
        directory("{out}cache/install/{job}"),
    log:
        "{out}logs/install/{job}.log",
    localrule: True
    conda:
        own_environment
    params:
        command=INSTALL.command,
    shell:
        RUN
