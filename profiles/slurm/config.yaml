# npumake build --profile slurm. To change it, copy this folder and name the copy.
executor: slurm
jobs: 50
latency-wait: 60 # seconds for a shared file system to show what a job wrote
retries: 1 # the second attempt asks for twice the memory and time
keep-going: true
nolock: true
drop-metadata: true
scheduler: greedy
