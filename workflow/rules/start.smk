# Rules that look after a results folder as a whole.
#
# A plan is the graph of jobs that fairsure made from the config, and `{key}` is a hash of it.
# `{out}` is the results folder. `utility_command` gives the command that runs the named task.


onsuccess:
    pipeline.finish()


rule start:
    """When the plan has changed, delete the tables and figures that it makes outdated.

    Every rule that writes a file with a fixed name waits for this rule's output.
    """
    input:
        changed=pipeline.rerun_if_plan_changed,
    output:
        "{out}cache/started/{key}",
    log:
        "{out}logs/start/{key}.log",
    priority: 10
    localrule: True
    conda:
        pipeline.environment
    params:
        command=utility_command(pipeline, "start"),
    shell:
        RUN_WITH_LOG


rule partial:
    """Report on the jobs that have finished so far, in partial/ in the results folder."""
    log:
        f"{pipeline.user_folder}logs/partial/partial.log",
    localrule: True
    conda:
        pipeline.environment
    params:
        command=utility_command(pipeline, "partial/report"),
    shell:
        RUN_WITH_LOG


rule prune:
    """Delete the cached results that the present settings, data and code no longer lead to."""
    log:
        f"{pipeline.user_folder}logs/prune/prune.log",
    localrule: True
    conda:
        pipeline.environment
    params:
        command=utility_command(pipeline, "prune"),
    shell:
        RUN_WITH_LOG
