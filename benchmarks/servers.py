"""The real llama.cpp server and Ollama on loopback, for the benchmarks and the tests."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

import urllib3

# `make servers` puts them beside the interpreter.
os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def _running(command: list[object], ready: str, **environment: str) -> Iterator[None]:
    with TemporaryFile("w+") as said:
        process = subprocess.Popen(list(map(str, command)), stdout=said, stderr=said, env=os.environ | environment)
        try:
            for _ in range(1200):
                with suppress(urllib3.exceptions.HTTPError):
                    if process.poll() is not None or urllib3.request("GET", ready, retries=False).status == 200:
                        break
                time.sleep(0.05)
            if process.poll() is not None:
                said.seek(0)
                raise RuntimeError(f"{command[0]} stopped:\n{said.read()[-3000:]}")
            yield
        finally:
            process.terminate()
            process.wait()


@contextmanager
def llama_server(gguf: Path, *options: object) -> Iterator[str]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    with _running(["llama-server", "-m", gguf, "--host", "127.0.0.1", "--port", port, *options], f"{url}/health"):
        yield url


@contextmanager
def ollama(home: Path) -> Iterator[str]:
    url = f"http://127.0.0.1:{free_port()}"
    own = {"HOME": str(home), "OLLAMA_MODELS": str(home / "models"), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    with _running(["ollama", "serve"], f"{url}/api/version", **own):
        yield url


def ollama_create(url: str, name: str, folder: Path) -> None:
    command = ["ollama", "create", name, "-f", str(folder / "Modelfile")]
    subprocess.run(command, env=os.environ | {"OLLAMA_HOST": url}, check=True, capture_output=True)
