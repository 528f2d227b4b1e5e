rule predict:
    """Logits, MC logits and hidden states, cached as parquet."""
    input:
        study.inputs("predict"),
    output:
        directory("{out}cache/predict/{job}"),
    log:
        "{out}logs/predict/{job}.log",
    priority: 1
    conda:
        own_environment
    threads: study.threads("predict")
    resources:
        mem_mb=study.memory("predict"),
        runtime=study.minutes("predict"),
        gpu=study.gpu("predict"),
        local_gpu=study.local_gpu("predict"),
    params:
        plan=study.frozen,
        job=study.id("predict"),
    shell:
        ON_DEVICE
