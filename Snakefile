"""Builds the manifests in configs/models, as `npumake build` does:

    snakemake --cores 2 [--config manifests=PATH until=STAGE]

npumake decides what is stale, and Snakemake schedules it: only steps that the store lacks become jobs.
Your own workflow can include this file, or use it as a module: see docs/reference/cluster.md.
"""

from npumake.cli.workflow import Fleet

fleet = Fleet(config, workflow.output_settings.dryrun, in_job=workflow.remote_exec or workflow.subprocess_exec)


# With a command and no output this always runs, so the hooks below do too.
rule fleet:
    input:
        fleet.markers,
    localrule: True
    shell:
        "true"


include: "rules/stages.smk"
include: "rules/deliveries.smk"


# A workflow has one hook of each kind, so those of a workflow that includes this file are left alone.
if workflow.snakefile == workflow.main_snakefile:

    onsuccess:
        fleet.finish()

    onerror:
        fleet.finish()
