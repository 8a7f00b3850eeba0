# Snakemake reads this by itself. `npumake build` passes the same options.
keep-going: true # one broken model fails alone
nolock: true # a run that ends would erase other runs' locks, so each key has a lock of its own
drop-metadata: true # npumake decides what is stale
scheduler: greedy
scheduler-subsample: 50 # else each choice looks at the files of every ready job, and a large fleet takes quadratic time
