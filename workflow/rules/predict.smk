PREDICT = Stage(study, "predict")


rule predict:
    """Logits, MC logits and hidden states, cached as parquet."""
    input:
        prepare=PREDICT.input("prepare"),
        encode=PREDICT.input("encode"),
        train=PREDICT.input("train"),
        refit=PREDICT.input("refit"),
    output:
        directory("{out}cache/predict/{job}"),
    log:
        "{out}logs/predict/{job}.log",
    priority: 1
    conda:
        own_environment
    threads: PREDICT.threads
    resources:
        mem_mb=PREDICT.memory,
        runtime=PREDICT.minutes,
        gpu=PREDICT.gpu,
        local_gpu=PREDICT.local_gpu,
    params:
        command=PREDICT.command,
    shell:
        RUN
