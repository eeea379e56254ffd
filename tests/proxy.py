"""A TCP proxy in front of a test's own loopback server. It counts round trips and loses replies.

with Proxy(url) as proxy:
    store = open_store(proxy.url)
"""

import contextlib
import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit


class Proxy:
    def __init__(self, url):
        self.target = urlsplit(url).port
        self.round_trips = 0
        """How often a client spoke when it was its turn, over all connections."""
        self.connections = 0
        """How many are open now."""
        self.silent = False
        """While true, nothing that clients send arrives, as with a server that hangs."""
        self._marker = None
        self._lock = threading.Lock()
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._serve)
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]
        self.url = url.replace(f":{self.target}", f":{self.port}", 1)

    def drop_next_reply(self, to=b""):
        """Pass on the next request that contains `to`, and hang up when its reply comes."""
        self._marker = to

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, client, *_):
        with self._lock:
            self.connections += 1
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.target)) as server,
        ):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._relay(client, server)
        with self._lock:
            self.connections -= 1

    def _relay(self, client, server):
        last, doomed = server, False
        while True:
            speaker = select.select([client, server], [], [])[0][0]
            data = speaker.recv(1 << 16)
            if not data or (doomed and speaker is server):
                return
            if speaker is server:
                client.sendall(data)
            elif not self.silent:
                with self._lock:
                    self.round_trips += last is server
                    if self._marker is not None and self._marker in data:
                        self._marker, doomed = None, True
                server.sendall(data)
            last = speaker
