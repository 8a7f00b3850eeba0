"""Warm workers: a process loads the compiler once, and forks for each job.

Loading takes longer than most steps of a small model. Each job still has a process of its own, so one that crashes or
runs out of memory fails alone.
"""

import gc
import os
import signal
import socket
import socketserver
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

from npumake.allocator import reuse_freed_memory
from npumake.fleet.execute import job, worker
from npumake.fleet.execute.job_files import JobOrder
from npumake.fleet.execute.job_folder import JobFolder
from npumake.fleet.keys.code import imported_by
from npumake.fleet.stages.table import STAGES

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class _JobHandler(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        message, (log,), _, _ = socket.recv_fds(self.request, 4096, 1)
        spec, threads = message.decode().split("\0")
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log, stream.fileno())
        os.environ.update(dict.fromkeys(_THREAD_COUNTS, threads))  # For the scripts that the step starts.
        status = job.main(Path(spec), int(threads))
        sys.stdout.flush()
        self.request.sendall(b"%d" % status)


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    request_queue_size = max_children = 1024  # Snakemake decides how many steps run at once.


@contextmanager
def warm_workers(run: JobFolder) -> Iterator[None]:
    """Serve the run's steps from a forked child. The caller must have no threads yet.

    Steps that come while the compiler loads wait at the socket.
    """
    try:
        server = _Server(str(run.socket), _JobHandler)
    except OSError:  # Some network file systems take no sockets. Each step then starts a process of its own.
        yield
        return
    run.socket.chmod(0o600)
    parent = os.getpid()
    if (child := os.fork()) == 0:
        try:
            _serve(server, run, parent)
        finally:
            os._exit(0)
    server.socket.close()
    try:
        yield
    finally:
        os.kill(child, signal.SIGKILL)


def _serve(server: _Server, run: JobFolder, parent: int) -> None:
    os.environ.update(dict.fromkeys(_THREAD_COUNTS, "1"))  # Stages run samples side by side, with BLAS on one thread.
    reuse_freed_memory()
    for module in {module for each in run.jobs.values() for module in imported_by(STAGES[each.stage].module)}:
        with suppress(Exception):  # The step that needs it meets the same error, and reports it.
            import_module(f"npumake.{module.removesuffix('/__init__').replace('/', '.')}")
    worker.known_digests(JobOrder.read(run.file("spec", next(iter(run.jobs)))).steps[0].store)
    gc.freeze()  # Or each child's first collection would copy every page.
    server.timeout = 1
    while os.getppid() == parent:
        server.handle_request()
        server.service_actions()
