"""A proxy on loopback that reads each command, to behave as a hosted Redis service does."""

import socket
import threading
from collections import Counter
from contextlib import suppress

import hiredis

from tests.support.servers import HOST

MOST_ARGUMENTS = 3999


class Hosted:
    """Stands in front of the server on `port`, which may be changed for new connections.

    `answer(command, session)` returns the error to answer with, "OK", or None to pass the command
    on. `session` is a dict of that connection's own. As on ElastiCache Serverless, no command may
    have more than 3,999 arguments. `edit(reply)` changes the bytes that come back.
    """

    def __init__(self, port, answer=lambda command, session: None, edit=lambda reply: reply):
        self.target, self.answer, self._edit = port, answer, edit
        self.accepted = self.widest = 0
        self.refused = Counter()
        self._listener = socket.create_server((HOST, 0), backlog=128)
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.accepted += 1
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        session, commands, replies = {}, hiredis.Reader(), hiredis.Reader()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with client, suppress(OSError), socket.create_connection((HOST, self.target)) as server:
            while True:
                command, _ = _read(client, commands)
                self.widest = max(self.widest, len(command) - 1)
                answer = self.answer(command, session)
                if len(command) - 1 > MOST_ARGUMENTS:
                    answer = "ERR too many arguments"
                if answer is None:
                    server.sendall(hiredis.pack_command(tuple(command)))
                    client.sendall(self._edit(_read(server, replies)[1]))
                elif answer == "OK":
                    client.sendall(b"+OK\r\n")
                else:
                    self.refused[command[0].decode()] += 1
                    client.sendall(f"-{answer}\r\n".encode())


def _read(source, reader):
    """The next message, and the bytes that were received for it."""
    pieces = []
    while (message := reader.gets()) is False:
        pieces.append(source.recv(65536))
        if not pieces[-1]:
            raise ConnectionResetError
        reader.feed(pieces[-1])
    return message, b"".join(pieces)


class Tokens:
    """An `answer` for a service whose tokens end. A connection whose token has ended is refused."""

    def __init__(self, *valid):
        self.valid = set(valid)

    def __call__(self, command, session):
        if command[0] == b"AUTH":
            if command[-1].decode() not in self.valid:
                return "WRONGPASS invalid username-password pair"
            session["token"] = command[-1].decode()
            return "OK"
        return None if session.get("token") in self.valid else "NOAUTH Authentication required."
