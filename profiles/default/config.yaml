# Snakemake reads this by itself. `npumake build` passes the same options.
keep-going: true # one broken model fails alone
nolock: true # a run that ends would erase other runs' locks, so each key has a lock of its own
drop-metadata: true # npumake decides what is stale
scheduler: greedy
