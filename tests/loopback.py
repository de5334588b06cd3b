"""A dataset host on this machine, which can be told to misbehave."""

import hashlib
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.requests.append(path)
        fault = server.faults[path].pop(0) if server.faults.get(path) else None
        body = server.files.get(path)
        if fault == "slow":
            time.sleep(1.5)
        if body is None or isinstance(fault, int):
            return self.send_error(fault or 404)
        asked = None if fault == "no ranges" else self.headers["Range"]
        start = int(asked[len("bytes=") : -1]) if asked else 0
        if start >= len(body):
            return self.send_error(416)
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.end_headers()
        rest = body[start:]
        sent = {"cut": rest[: len(body) // 8], "altered": rest[::-1]}.get(fault, rest)
        server.sent[path] += len(sent)
        self.wfile.write(sent)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.requests, server.sent = {}, {}, [], Counter()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OFFBENCH_D4RL_MIRROR", f"{server.url}/mirror/")
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("MINARI_REMOTE", "hf://org")
        yield server
        server.shutdown()
