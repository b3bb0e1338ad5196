import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@pytest.fixture
def environment():
    folders = [str(Path(__file__).parents[level]) for level in (1, 2)]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join([*folders, os.environ.get("PYTHONPATH", "")]),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "CUDA_VISIBLE_DEVICES": "",
    }


@pytest.fixture
def start(environment):
    """Start Python with these arguments: once, or for each of `size` ranks as torchrun would."""
    started = []

    def run(*arguments, size=None):
        ranks = [{"RANK": str(rank), "WORLD_SIZE": str(size)} for rank in range(size or 0)] or [{}]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, *map(str, arguments)]
        started.extend(subprocess.Popen(command, env=environment | rank, **pipes) for rank in ranks)
        return started[-len(ranks) :]

    yield run
    for process in started:
        process.terminate()
        process.communicate()
