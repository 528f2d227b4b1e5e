onsuccess:
    study.finish()


rule start:
    """When the plan has changed, withdraw the tables and figures that it outdates."""
    input:
        changed=study.if_changed,
    output:
        "{out}cache/started/{key}",
    log:
        "{out}logs/start/{key}.log",
    priority: 10
    localrule: True
    conda:
        own_environment
    params:
        command=utility_command(study, "start"),
    shell:
        RUN


rule partial:
    """A report on the runs that have finished so far, in the study's folder partial/."""
    log:
        f"{study.own_folder}logs/partial/partial.log",
    localrule: True
    conda:
        own_environment
    params:
        command=utility_command(study, "partial/report"),
    shell:
        RUN


rule prune:
    """Delete cached results that the present settings, data and code no longer lead to."""
    log:
        f"{study.own_folder}logs/prune/prune.log",
    localrule: True
    conda:
        own_environment
    params:
        command=utility_command(study, "prune"),
    shell:
        RUN
