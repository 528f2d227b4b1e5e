"""Runs warm servers: processes that import the large libraries once, and fork for each local job.

Most jobs of the pipeline need less time for their work than for importing pandas or torch. So the
process that Snakemake starts for a job acts as a client (see `hand_over.py`). It sends its
arguments, environment and output streams to a server over a Unix socket, and waits while a fork of
that server runs the job.

`PACKAGE` is the folder of fairsure's source code. `SOCKET_FOLDER_VARIABLE` names the environment
variable that tells clients where the sockets are. `threads_allowed` reads how many threads
Snakemake has given the job.
"""

import gc
import importlib
import json
import os
import runpy
import select
import socket
import sys
import threading
import traceback
from collections.abc import Container
from pathlib import Path

from fairsure.common.paths import PACKAGE
from fairsure.study.hand_over import SOCKET_FOLDER_VARIABLE, STDOUT_AND_STDERR, threads_allowed

STORAGE_MODULES = [
    "filelock",
    "pandas",
    "pyarrow.parquet",
    "pyarrow.pandas_compat",
    "safetensors.numpy",
]
REPORTING_MODULES = [
    "matplotlib.figure",
    "matplotlib.backends.backend_agg",
    "matplotlib.backends.backend_pdf",
    "scipy.stats",
    "jinja2",
    "fairsure.study.stages.measure",
    "fairsure.study.stages.publish",
]
TORCH_MODULES = ["fairsure.study.stages.train", "fairsure.study.stages.predict"]
TEXT_ENCODER_MODULES = [
    "fairsure.models.pretrained",
    "transformers.modeling_utils",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
]
# Jobs without torch use the server "plain". The others use "torch", or "text" if the data is text.
MODULES_BY_SERVER = {
    "plain": [*STORAGE_MODULES, *REPORTING_MODULES],
    "torch": [*STORAGE_MODULES, *TORCH_MODULES],
    "text": [*STORAGE_MODULES, *TORCH_MODULES, *TEXT_ENCODER_MODULES],
}
ONE_THREAD_ENV = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# Without these, glibc returns each large freed array to the system, and the next training step has
# to fault its pages in again.
KEEP_FREED_MEMORY_ENV = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
MAX_SOCKET_FOLDER_CHARACTERS = 80  # the system limits the length of a Unix socket's path
MAX_WAITING_CLIENTS = 1024

SourceTimes = dict[Path, int]  # when each of fairsure's source files was last modified, in ns


def start_servers(eager: Container[str] = ()) -> list[object]:
    """Start all the servers, and tell later child processes where to find their sockets.

    The servers named in `eager` do their imports at once, and the others at their first job.
    Returns the sockets' temporary folder and the servers' processes, which the caller must keep
    from being garbage-collected. The servers end with this process. None is started if a socket's
    path would be too long, or on a system other than Linux, since forking is unsafe there.
    """
    import subprocess
    import tempfile

    folder = tempfile.TemporaryDirectory(prefix="fairsure-")  # only this user can read it
    if sys.platform != "linux" or len(folder.name) > MAX_SOCKET_FOLDER_CHARACTERS:
        return []
    handles: list[object] = [folder]
    env = KEEP_FREED_MEMORY_ENV | os.environ | ONE_THREAD_ENV
    for server_name in MODULES_BY_SERVER:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder.name}/{server_name}")
            listener.listen(MAX_WAITING_CLIENTS)
            descriptor = listener.fileno()
            # The server is this module, run as a script. -P keeps the working directory off its
            # path.
            command = [sys.executable, "-P", "-m", __name__, server_name, str(descriptor)]
            if server_name in eager:
                command.append("eager")
            handles.append(
                subprocess.Popen(command, stdin=subprocess.PIPE, env=env, pass_fds=[descriptor])
            )
    os.environ[SOCKET_FOLDER_VARIABLE] = folder.name
    return handles


def _read_source_times() -> SourceTimes:
    """Return when each Python file of the fairsure package was last modified."""
    return {path: path.stat().st_mtime_ns for path in PACKAGE.rglob("*.py")}


def _preload(server_name: str) -> SourceTimes:
    """Import a server's modules, and return the times that fairsure's source files had before."""
    source_times = _read_source_times()
    for module in MODULES_BY_SERVER[server_name]:
        importlib.import_module(module)
    # `warm_up` does further imports, hashes fairsure's source and looks up the libraries' versions.
    # It caches the results, which every job needs.
    importlib.import_module("fairsure.study.stages.runner").warm_up()
    # Otherwise each fork's garbage collector would visit, and so copy, all that was imported.
    gc.freeze()
    return source_times


def _serve(server_name: str, listener: socket.socket, eager: bool) -> None:
    """Run each client's job in a fork, until the process that started this server has ended.

    That process holds the other end of standard input, which therefore closes however it ends. With
    `eager` the imports are done at once, and otherwise when the first client arrives.
    """
    source_times = _preload(server_name) if eager else None
    while True:
        readable, _, _ = select.select([sys.stdin, listener], [], [])
        if sys.stdin in readable:
            return
        if not source_times:
            source_times = _preload(server_name)
        client, _ = listener.accept()
        child_pid = os.fork()
        if child_pid:
            client.close()
            os.waitpid(child_pid, 0)
        else:
            # The child forks again and exits at once, so the server need not wait for the job.
            try:
                listener.close()
                if os.fork() == 0:
                    _run_job(client, source_times)
            finally:
                os._exit(0)


def _run_job(client: socket.socket, preloaded_source_times: SourceTimes) -> None:
    """Run the client's script in this forked process, and send back its exit status as one byte."""
    _take_over_from(client)
    threading.Thread(target=_exit_when_closed, args=(client,), daemon=True).start()
    status = 1
    try:
        # If fairsure was upgraded after the server imported it, the job must import it anew.
        # Otherwise it could mix old modules with new ones.
        if _read_source_times() != preloaded_source_times:
            for name in [name for name in sys.modules if name.split(".")[0] == "fairsure"]:
                del sys.modules[name]
        runpy.run_path(sys.argv[0], run_name="__main__")
        status = 0
    except SystemExit as stop:  # a job calls sys.exit only with an error message
        print(stop.code, file=sys.stderr)
    except Exception:
        traceback.print_exc()
    sys.stdout.flush()
    sys.stderr.flush()
    client.send(bytes([status]))


def _take_over_from(client: socket.socket) -> None:
    """Give this process the client's output streams, arguments, directory and environment."""
    # The descriptors arrive with one dummy byte.
    _, client_streams, _, _ = socket.recv_fds(client, 1, len(STDOUT_AND_STDERR))
    for client_stream, stream in zip(client_streams, STDOUT_AND_STDERR, strict=False):
        os.dup2(client_stream, stream)
    request = json.loads(client.makefile().readline())
    sys.argv = request["argv"]
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    # With this variable set, the script would hand itself over to a server again.
    os.environ.pop(SOCKET_FOLDER_VARIABLE, None)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads_allowed())


def _exit_when_closed(client: socket.socket) -> None:
    """Wait for the client to disconnect, then exit, so that killing the client kills the job."""
    try:
        client.recv(1)
    finally:
        os._exit(1)


if __name__ == "__main__":
    import contextlib

    with contextlib.suppress(KeyboardInterrupt):
        _serve(
            server_name=sys.argv[1],
            listener=socket.socket(fileno=int(sys.argv[2])),
            eager="eager" in sys.argv,
        )
