"""A client that sends exactly the frames it is told to, and hides nothing that comes back."""

import select
import socket
import struct
from urllib.parse import urlsplit

import pamqp.frame
from pamqp.commands import Basic, Channel, Connection
from pamqp.header import ContentHeader

from harness import DEADLINE

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
CAPABILITIES = ("authentication_failure_close", "consumer_cancel_notify", "connection.blocked")
NO_PROPERTIES = b"\0\0"


def frame(kind, channel, payload):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def method_frame(method, channel=1):
    return pamqp.frame.marshal(method, channel)


def header_frame(body_size, properties=NO_PROPERTIES, channel=1):
    return frame(HEADER, channel, struct.pack(">HHQ", 60, 0, body_size) + properties)


def short(text):
    return bytes([len(text)]) + text


def sized(content):
    return struct.pack(">I", len(content)) + content


def with_headers(entries):
    """The properties of a message that has only headers, from the table's encoded entries."""
    return b"\x20\x00" + sized(entries)


class Message:
    def __init__(self, method, raw_properties, body):
        self.method = method
        self.name = method.name
        self.raw_properties = raw_properties
        self.body = body

    @property
    def properties(self):
        header = ContentHeader()
        header.unmarshal(struct.pack(">HHQ", 60, 0, 0) + self.raw_properties)
        return header.properties


class Wire:
    def __init__(self, url):
        address = urlsplit(url)
        self.socket = socket.create_connection((address.hostname, address.port), DEADLINE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = self.socket.makefile("rb")
        self.frame_max = 131072

    def close(self):
        self.reader.close()
        self.socket.close()

    def greet(self, header=PROTOCOL_HEADER):
        self.write(header)
        return self.receive()

    def log_in(self, response="\0guest\0guest", mechanism="PLAIN", capabilities=CAPABILITIES):
        self.greet()
        properties = {"capabilities": dict.fromkeys(capabilities, True)}
        return self.call(Connection.StartOk(properties, mechanism, response, "en_US"), 0)

    def tune(self, channel_max=2047, frame_max=131072, heartbeat=0, vhost="/"):
        self.frame_max = frame_max or self.frame_max
        self.send(Connection.TuneOk(channel_max, frame_max, heartbeat), 0)
        return self.call(Connection.Open(vhost), 0)

    def open(self, **tuning):
        assert self.log_in().name == "Connection.Tune"
        assert self.tune(**tuning).name == "Connection.OpenOk"
        assert self.call(Channel.Open()).name == "Channel.OpenOk"
        return self

    def write(self, data):
        self.socket.sendall(data)

    def send(self, method, channel=1):
        self.write(method_frame(method, channel))

    def call(self, method, channel=1):
        self.send(method, channel)
        return self.receive()

    def publish(self, exchange, key, body=b"", properties=NO_PROPERTIES, channel=1, **flags):
        if isinstance(properties, Basic.Properties):
            properties = properties.marshal()
        step = self.frame_max - 8
        frames = [
            method_frame(Basic.Publish(0, exchange, key, **flags), channel),
            header_frame(len(body), properties, channel),
            *(frame(BODY, channel, body[at : at + step]) for at in range(0, len(body), step)),
        ]
        self.write(b"".join(frames))

    def is_silent_for(self, seconds):
        """For when all that has come so far has been received."""
        return not select.select([self.socket], [], [], seconds)[0]

    def read_frame(self):
        """(kind, channel, payload), or `None` once the server has hung up."""
        try:
            head = self.reader.read(7)
        except ConnectionResetError:
            return None
        if not head:
            return None
        kind, channel, size = struct.unpack(">BHI", head)
        assert size + 8 <= self.frame_max
        payload = self.reader.read(size)
        assert self.reader.read(1) == b"\xce"
        return kind, channel, payload

    def receive(self):
        """The next method or `Message`, or `None` once the server has hung up."""
        return self.receive_with_channel()[1]

    def receive_with_channel(self):
        while (read := self.read_frame()) and read[0] == HEARTBEAT:
            pass
        if read is None:
            return 0, None
        _, channel, method = pamqp.frame.unmarshal(frame(*read))
        if not isinstance(method, Basic.Deliver | Basic.GetOk | Basic.Return):
            return channel, method
        header, body = self.read_frame()[2], bytearray()
        while len(body) < int.from_bytes(header[4:12]):
            body += self.read_frame()[2]
        return channel, Message(method, header[12:], bytes(body))


def closure(method):
    """What a close method closes, and its code, as in `("Channel", 404)`."""
    assert isinstance(method, Channel.Close | Connection.Close), method
    return method.name.removesuffix(".Close"), method.reply_code
