SCORE = Stage(study, "score")


rule score:
    """A column per uncertainty score, from the cache."""
    input:
        prepare=SCORE.input("prepare"),
        predict=SCORE.input("predict"),
        sample=SCORE.input("sample"),
        ood=SCORE.input("ood"),
    output:
        directory("{out}cache/score/{job}"),
    log:
        "{out}logs/score/{job}.log",
    priority: 2
    conda:
        own_environment
    resources:
        mem_mb=SCORE.memory,
        runtime=SCORE.minutes,
    params:
        command=SCORE.command,
    shell:
        RUN
