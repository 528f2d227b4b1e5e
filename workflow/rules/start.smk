onstart:
    study.start()


onsuccess:
    study.finish()


rule start:
    """When the plan has changed, withdraw the tables and figures that it outdates."""
    input:
        study.if_changed,
    output:
        "{out}cache/started/{key}",
    log:
        "{out}logs/start/{key}.log",
    localrule: True
    priority: 10
    params:
        plan=study.frozen,
        job="start",
    shell:
        RUN


rule partial:
    """A report on the runs that have finished so far, in the study's folder partial/."""
    localrule: True
    params:
        plan=study.frozen,
        job="partial/report",
    shell:
        JOB


rule prune:
    """Delete cached results that the present settings, data and code no longer lead to."""
    localrule: True
    params:
        plan=study.frozen,
        job="prune",
    shell:
        JOB
