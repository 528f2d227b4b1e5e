# `snakemake --profile slurm`. Set your cluster's account and partitions here.
default-resources:
  # slurm_account: my_project
  slurm_partition: cpu # for the jobs that need no GPU
  mem_mb: 1500 # for the few rules that make no estimate of their own
  disk_mb: 0 # Jobs write into the results folder, and need no disk of the node's.
set-resources:
  encode: &gpu
    slurm_partition: gpu # for those of these rules' jobs that run a text encoder
    # gpu_model: a100 # asks for --gpus=a100:1 in place of --gpus=1
    # gres: gpu:1 # for a cluster that takes --gres, and not --gpus
  train: *gpu
  predict: *gpu
  sample: *gpu

executor: slurm
jobs: 50
retries: 3 # memory and time double with each, up to `cluster` in the study's config
latency-wait: 60
# With sacct, the default, a cancelled job hangs Snakemake.
slurm-status-command: squeue
# A run's scores and metrics take seconds, so several runs share one cluster job.
groups:
  score: measure
group-components:
  measure: 4
