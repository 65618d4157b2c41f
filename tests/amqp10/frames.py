"""AMQP 1.0 frames, for what no stock client will send."""

import struct

HEADER = b"AMQP\x00\x01\x00\x00"
NULL, FALSE = b"\x40", b"\x42"


def uint(value):
    return b"\x70" + struct.pack(">I", value)


def string(text):
    return b"\xb1" + struct.pack(">I", len(text)) + text


def compound(code, items):
    content = b"".join(items)
    return struct.pack(">BII", code, len(content) + 4, len(items)) + content


def composite(descriptor, fields):
    return bytes([0, 0x53, descriptor]) + compound(0xD0, fields)


def frame(body, channel=0):
    return struct.pack(">IBBH", 8 + len(body), 2, 0, channel) + body


def performative(descriptor, *fields):
    return frame(composite(descriptor, fields))


def attach(handle, source, target):
    """Of a sender."""
    ends = composite(0x28, source), composite(0x29, target)
    return performative(0x12, string(b"%d" % handle), uint(handle), FALSE, NULL, NULL, *ends)


OPEN = performative(0x10, string(b"c"))
BEGIN = performative(0x11, NULL, uint(0), uint(16), uint(16))
