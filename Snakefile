"""Builds the manifests in configs/models, as `npumake build` does:

    snakemake --cores 2 [--config manifests=PATH until=STAGE]

npumake decides what is stale, and Snakemake schedules it: only steps that the store lacks become jobs.
"""

from npumake.cli.workflow import Fleet

fleet = Fleet(config, workflow.output_settings.dryrun)


# With a command and no output this always runs, so the hooks below do too.
rule all:
    input:
        fleet.run.markers(),
    localrule: True
    shell:
        "true"


include: "rules/stages.smk"


onsuccess:
    fleet.finish()


onerror:
    fleet.finish()
