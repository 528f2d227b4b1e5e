"""Lets a job of the pipeline start quickly, by having a warm server run it.

A *warm server* (see `warm.py`) is a process that has already imported the large libraries, and that
forks a copy of itself for each job. This module is the client side. Every job imports it first, so
it imports as little as possible itself.
"""

import json
import os
import socket
import sys

# This environment variable names the folder of the servers' Unix sockets, if any servers run.
SOCKET_FOLDER_VARIABLE = "FAIRSURE_WARM"
STDOUT_AND_STDERR = [1, 2]  # file descriptors


def hand_over(server_name: str) -> None:
    """Have a warm server run the present script, and then exit with the script's status.

    The server gets this process's arguments, working directory, environment and output streams. If
    the server cannot be reached or would give the job too few threads, this returns, and the caller
    does the work itself. The server named "plain" is for jobs that do not use torch. Other jobs go
    to "torch", or to "text" if they may also need the transformers library.
    """
    if SOCKET_FOLDER_VARIABLE not in os.environ:
        return
    # Servers import NumPy with one thread, and it cannot change that number later, as torch can.
    if server_name == "plain" and threads_allowed() > 1:
        return
    with socket.socket(socket.AF_UNIX) as server:
        error_code = server.connect_ex(f"{os.environ[SOCKET_FOLDER_VARIABLE]}/{server_name}")
        if error_code:
            return
        request = {
            "argv": sys.argv,
            "cwd": os.getcwd(),  # noqa: PTH109
            "env": dict(os.environ),
        }
        socket.send_fds(server, [b"\n"], STDOUT_AND_STDERR)  # descriptors need a byte to go with
        server.sendall(json.dumps(request).encode() + b"\n")
        reply = server.recv(1)  # the exit status as one byte, or nothing if the fork died
    if not reply:
        sys.exit("Error: the job was killed, perhaps for lack of memory.")
    sys.exit(reply[0])


def threads_allowed() -> int:
    """Return how many threads this job may use, which Snakemake sets in its environment."""
    return int(os.environ.get("OMP_NUM_THREADS", 1))
