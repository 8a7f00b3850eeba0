"""A rule for each stage: import, stats, mblt, partition, tune, mxq, export and eval.

A job is one key. It reads its spec, puts its result in the store, and leaves a marker for the jobs that need it.
"""

import sys

from npumake.fleet.stages import STAGES


for stage in STAGES.values():

    rule:
        name:
            stage.name
        input:
            spec=fleet.run.file(stage.name, "{key}", "spec"),
            upstream=lambda wildcards: fleet.run.markers(needed_by=wildcards.key),
        output:
            touch(fleet.run.file(stage.name, "{key}", "done")),
        log:
            fleet.run.file(stage.name, "{key}", "log"),
        params:
            python=lambda _: sys.executable,  # Braces in a plain string would be taken for wildcards.
        threads: fleet.run.threads(stage.name, workflow.cores) if stage.threaded else 1
        shell:
            "{params.python:q} -P -m npumake.fleet.worker {input.spec:q} {threads} >{log:q} 2>&1"
