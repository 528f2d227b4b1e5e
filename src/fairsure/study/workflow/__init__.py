"""Connects a study's plan, which is the graph of its jobs, to the Snakemake rules that run them.

The rules are in `Snakefile` and `workflow/rules/`, and hold no logic of their own. Start with
`pipeline.py`, which plans the study when the Snakefile is read, and then `stage.py`, which tells a
rule the inputs, command and resources of each job. Only `engine.py` imports Snakemake.
"""
