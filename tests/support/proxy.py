"""A TCP proxy on loopback that loses replies, goes silent, cuts connections or adds latency."""

import re
import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

HOST = "127.0.0.1"

_LIBRARY_LOADED = re.compile(rb"\$\d+\r\njobqueue_")


class Proxy:
    """Stands in front of the server on `port` from the moment it is made, until `close`.

    `delay` is the latency in seconds of each direction. `accepted` counts the connections so far,
    `dropped` the replies lost on request, and `swallowed` the bytes lost to silence.
    """

    def __init__(self, port, delay=0.0):
        self.delay = delay
        self.accepted = 0
        self.dropped = 0
        self.swallowed = 0
        self._target = (HOST, port)
        self._listener = socket.create_server((HOST, 0), backlog=128)
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}/0"
        self._lock = threading.Lock()
        self._pipes = set()
        self._markers = []
        self._silent = self._cut = self._closed = False
        self._acceptor = _spawn(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    @property
    def open_connections(self):
        return len(self._pipes)

    def drop_next_reply(self, containing=b""):
        """Forward the next request with these bytes, then swallow its reply and hang up.

        A reply that the code is unknown is let through, and the call that then runs it is hit.
        """
        with self._lock:
            self._markers.append(containing)

    def go_silent(self):
        """Swallow everything. Connections that lose bytes stay open, and silent for good."""
        self._silent = True

    def cut(self):
        """Hang up on every connection, new ones too."""
        with self._lock:
            self._cut = True
            pipes = list(self._pipes)
        for pipe in pipes:
            pipe.hang_up()

    def restore(self):
        self._silent = self._cut = False

    def close(self):
        if self._closed:
            return
        self._closed = True
        self.cut()
        with suppress(OSError):
            socket.create_connection((HOST, self.port)).close()
        self._acceptor.join()
        self._listener.close()

    def _accept(self):
        while not self._closed:
            client, _ = self._listener.accept()
            self.accepted += 1
            _spawn(self._serve, client)

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            pipe = _Pipe(client, server)
            with self._lock:
                if self._cut:
                    return
                self._pipes.add(pipe)
            replies = _spawn(self._pump, pipe, server, client, self._passes_reply)
            self._pump(pipe, client, server, self._passes_request)
            replies.join()
            with self._lock:
                self._pipes.discard(pipe)

    def _pump(self, pipe, source, sink, passes):
        # Delayed bytes wait on a line of their own, so that latency does not limit bandwidth.
        line = SimpleQueue()
        courier = _spawn(_deliver, line, sink)
        with suppress(OSError):
            while data := source.recv(65536):
                pipe.dead = pipe.dead or self._silent
                if pipe.dead:
                    self.swallowed += len(data)
                elif passes(pipe, data):
                    line.put((time.monotonic() + self.delay, data))
        line.put(None)
        courier.join()
        pipe.hang_up()

    def _passes_request(self, pipe, data):
        if self._markers and pipe.marker is None:
            seen = pipe.tail + data
            with self._lock:
                pipe.marker = next((each for each in self._markers if each in seen), None)
                if pipe.marker is not None:
                    self._markers.remove(pipe.marker)
        pipe.tail = data[-256:]
        return True

    def _passes_reply(self, pipe, data):
        pipe.tail = b""
        is_about_code = data.startswith((b"-NOSCRIPT", b"-ERR Function not found"))
        if pipe.marker is None or is_about_code or _LIBRARY_LOADED.match(data):
            return True
        self.dropped += 1
        pipe.dead = True
        pipe.hang_up()
        return False


class _Pipe:
    """One proxied connection. `tail` lets a marker match across two reads of one request."""

    def __init__(self, *ends):
        self.dead = False
        self.marker = None
        self.tail = b""
        self._ends = ends
        for end in ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def hang_up(self):
        for end in self._ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def _deliver(line, sink):
    with suppress(OSError):
        for due, data in iter(line.get, None):
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            sink.sendall(data)


def _spawn(target, *args):
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread
