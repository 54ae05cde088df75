"""Launcher for two-process DDP tests on CPU."""

import os
import socket
import subprocess
import sys


def launch_two_processes(script, *arguments):
    """Runs a script with `accelerate launch` in two CPU processes, and asserts that it succeeds.

    Args:
        script: Path of the Python script.
        *arguments: Command-line arguments of the script.

    Returns:
        The captured stderr.
    """
    with socket.socket() as port_probe:
        port_probe.bind(("127.0.0.1", 0))
        port = port_probe.getsockname()[1]
    launcher_flags = f"--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {port}".split()
    loopback_interface = "lo0" if sys.platform == "darwin" else "lo"
    process = subprocess.run(
        [sys.executable, "-m", "accelerate.commands.launch", *launcher_flags, script, *arguments],
        env=os.environ | {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": loopback_interface},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert process.returncode == 0, process.stderr
    return process.stderr
