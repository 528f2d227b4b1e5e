RECOMMEND = Stage(study, "recommend")


rule recommend:
    """The method, seed, score and threshold to deploy."""
    input:
        score=RECOMMEND.input("score"),
        prepare=RECOMMEND.input("prepare"),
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


rule model_folder:
    """Lets model/ be asked for by name."""
    input:
        install=INSTALL.output,
    output:
        update(directory("{out}model")),
    log:
        "{out}logs/model/model.log",
    localrule: True
    conda:
        own_environment
    shell:
        "true"


rule deploy_each:
    """The same, in a study of several setups."""
    input:
        install=INSTALL.output,
    output:
        update(directory("{out}models/{job}")),
    log:
        "{out}logs/model/{job}.log",
    localrule: True
    conda:
        own_environment
    shell:
        "true"
