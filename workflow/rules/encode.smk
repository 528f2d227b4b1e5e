rule encode:
    """Texts to tokens or frozen features, once for all methods and seeds."""
    input:
        study.inputs("encode"),
    output:
        directory("{out}cache/encode/{job}"),
    log:
        "{out}logs/encode/{job}.log",
    conda:
        own_environment
    threads: study.threads("encode")
    resources:
        mem_mb=study.memory("encode"),
        runtime=study.minutes("encode"),
        gpu=study.gpu("encode"),
        local_gpu=study.local_gpu("encode"),
    params:
        plan=study.frozen,
        job=study.id("encode"),
    shell:
        ON_DEVICE
