rule train:
    """One method and seed. A killed job resumes from its last epoch."""
    input:
        study.inputs("train"),
    output:
        directory("{out}cache/train/{job}"),
    log:
        "{out}logs/train/{job}.log",
    conda:
        own_environment
    threads: study.threads("train")
    resources:
        mem_mb=study.memory("train"),
        runtime=study.minutes("train"),
        gpu=study.gpu("train"),
        local_gpu=study.local_gpu("train"),
    params:
        plan=study.frozen,
        job=study.id("train"),
    shell:
        ON_DEVICE


rule refit:
    """A post-hoc method, on Standard's cached hidden states."""
    input:
        study.inputs("refit"),
    output:
        directory("{out}cache/refit/{job}"),
    log:
        "{out}logs/refit/{job}.log",
    conda:
        own_environment
    resources:
        mem_mb=study.memory("refit"),
        runtime=study.minutes("refit"),
    params:
        plan=study.frozen,
        job=study.id("refit"),
    shell:
        RUN


rule fairlib:
    """`train` by the paper's own trainer, for `engine: fairlib`."""
    input:
        study.inputs("fairlib"),
    output:
        directory("{out}cache/fairlib/{job}"),
    log:
        "{out}logs/fairlib/{job}.log",
    conda:
        "../../envs/fairlib.yaml"
    resources:
        mem_mb=study.memory("fairlib"),
        runtime=study.minutes("fairlib"),
    params:
        plan=study.frozen,
        job=study.id("fairlib"),
    shell:
        RUN
