"""A rule for each stage in npumake.fleet.stages.table.

A job is one step, or several cheap ones. It puts their results in the store, and leaves a marker for later jobs.
"""

from npumake.fleet.execute import rule_inputs as jobs
from npumake.fleet.execute.job_folder import JobFolder
from npumake.fleet.stages.table import STAGES

any_run = JobFolder("{run}")


def local_cores():
    return None if workflow.remote_exec or workflow.non_local_exec else workflow.cores


for stage in STAGES.values():

    rule:
        name:
            stage.name
        input:
            spec=any_run.file("spec", "{key}"),
            upstream=jobs.upstream,
        output:
            touch(any_run.marker(stage.name, "{key}")),
        log:
            any_run.file("log", "{key}"),
        wildcard_constraints:
            run="[0-9a-f]+",
            key="[0-9a-f]+",
        params:
            worker=jobs.worker,
        threads: lambda wildcards: jobs.threads(wildcards, local_cores())
        resources:
            mem_mb=lambda wildcards, attempt: jobs.mem_mb(wildcards, attempt),
            runtime=lambda wildcards, attempt: jobs.runtime(wildcards, attempt),
        localrule: stage.is_light
        shell:
            "{params.worker} {input.spec:q} {threads} >{log:q} 2>&1"
