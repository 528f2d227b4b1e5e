# Snakemake loads this by itself, with any --profile.
# A job's folder is named by a hash of its settings, data and code, so no other trigger is needed.
rerun-triggers: [mtime]
# Outputs appear whole or not at all, so one that exists after a kill is complete.
ignore-incomplete: true
# The workflow holds its own lock, which a kill releases.
nolock: true
keep-going: true
scheduler: greedy
