"""Rules that let your own rules name files in the build folder as their inputs."""

import re

from npumake.fleet.stages.table import STAGES
from npumake.fleet.store.entries import DEPLOY


rule deliver:
    input:
        lambda wildcards: fleet.deliveries.inputs(f"build/{wildcards.file}"),
    output:
        "build/{file}",
    wildcard_constraints:
        file=f".+/({DEPLOY}/[^/]+|" + "|".join(re.escape(stage.file) for stage in STAGES.values()) + ")",
    params:
        command=lambda wildcards: fleet.deliveries.command(f"build/{wildcards.file}"),
    localrule: True
    shell:
        "{params.command} >/dev/null"


rule packages:
    input:
        fleet.markers,
        fleet.listing,
    output:
        "build/report.json",
    params:
        command=lambda _: fleet.deliveries.command(None),
    localrule: True
    shell:
        "{params.command} >/dev/null"
