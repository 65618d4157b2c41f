"""Spreads connections over the shards in turn, as a Kubernetes Service does."""

import contextlib
import itertools
import socket
import threading
from urllib.parse import urlsplit


@contextlib.contextmanager
def balancing(port, urls):
    with socket.create_server(("127.0.0.1", port)) as listener:
        threading.Thread(target=_accept, args=[listener, urls], daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _accept(listener, urls):
    with contextlib.suppress(OSError):
        for url in map(urlsplit, itertools.cycle(urls)):
            ends = listener.accept()[0], socket.create_connection((url.hostname, url.port))
            for pair in ends, ends[::-1]:
                threading.Thread(target=_copy, args=pair, daemon=True).start()


def _copy(source, sink):
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
