"""A provider on loopback, for the real SDKs to talk to.

It answers in the format that the path asks for, after holding the request to that provider's rules.
"""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agent_runtime.models.registry import get_model
from tests.models import rules, wires

MODELS = {
    "openai": "gpt-6-luna",
    "openai-chat": "gpt-6-luna",
    "anthropic": "claude-haiku-4-5",
    "gemini": "gemini-3.8-flash",
    "deepseek": "deepseek-flash",
    "openai-compatible": "local",
}
KEY = "sk-not-a-real-key"


@dataclass
class Say:
    """A model's answer. `calls` are (name, arguments); `stop` is a key of `wires.STOPS`."""

    text: str = ""
    calls: list = field(default_factory=list)
    stop: str = "done"
    fault: str = ""
    """What a stream does half way: cut, drop, error or hang."""


@dataclass
class Raw:
    status: int
    body: object
    headers: dict = field(default_factory=dict)


class Loopback(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = []
        self.requests = []
        self.headers = []
        self.rejected = []
        self.hung_up = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def model(self, provider, name=None, **options):
        name = f"{provider}:{name or MODELS[provider]}"
        return get_model(name, base_url=f"{self.url}/{provider}", **{"api_key": KEY, **options})

    def answer(self, provider, body):
        if not self.script:
            raise AssertionError("a request that the script has no answer for")
        rules.check(provider, body)
        return self.script.pop(0)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, provider = self.server, self.path.split("/")[1]
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.requests.append(body)
        server.headers.append({name.lower(): value for name, value in self.headers.items()})
        try:
            said = server.answer(provider, body)
        except Exception as error:
            server.rejected.append(error)
            said = Raw(418, {})
        if isinstance(said, Raw):
            return self.send(said)
        whole, events, error = wires.render(provider, said, len(server.requests))
        if not (body.get("stream") or "streamGenerate" in self.path):
            return self.send(Raw(200, whole))
        return self.stream(events, said.fault, error)

    def send(self, raw):
        data = (raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode()
        self.start(raw.status, {"content-length": len(data), **raw.headers})
        self.wfile.write(data)

    def stream(self, events, fault, error):
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        if fault:
            events = events[: len(events) // 2] + [error] * (fault == "error")
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if fault == "hang":
            self.rfile.read(1)
            self.server.hung_up.set()
        if fault in ("hang", "drop"):
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def start(self, status, headers):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.server.hung_up.set()

    def log_message(self, *_):
        pass
