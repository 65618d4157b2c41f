"""Plays the same operation on two brokers, and compares all that their clients can see."""

import time
from collections import defaultdict

from pamqp.commands import Basic, Channel, Connection, Queue

from harness import DEADLINE
from wire import Message, Wire

# Each connection works on channel 1, and looks at queues on channel 2.
WORK, WATCH = 1, 2


def describe(frame):
    """What must be equal. Delivery tags are not: two queues may deliver in either order."""
    if isinstance(frame, Message):
        fields = {k: v for k, v in frame.method if k != "delivery_tag"}
        properties = {k: v for k, v in frame.properties if v}
        for death in properties.get("headers", {}).get("x-death", []):
            del death["time"]
        return frame.name, fields, properties, frame.body
    if isinstance(frame, Channel.Close | Connection.Close):
        return frame.name, frame.reply_code, frame.class_id, frame.method_id
    if isinstance(frame, Basic.Ack | Basic.Nack):
        return frame.name, frame.delivery_tag
    return frame.name, dict(frame)


class Client:
    """One connection to one broker."""

    def __init__(self, url):
        self.wire = Wire(url).open()
        self.wire.call(Channel.Open(), WATCH)
        # What came unasked, by consumer tag, or under "" for returns.
        self.heard = defaultdict(list)
        # The delivery tags of unacked messages, by where they came from and their count there.
        self.tags = {}
        self.gets = 0

    def call(self, method, channel=WORK):
        self.wire.send(method, channel)
        return self.reply(channel)

    def reply(self, channel=WORK):
        """Notes deliveries on the way, and reopens a channel that the broker closes."""
        while True:
            _, frame = self.wire.receive_with_channel()
            assert frame is not None, "the broker hung up"
            if frame.name not in ("Basic.Deliver", "Basic.Cancel", "Basic.Return"):
                break
            tag = getattr(getattr(frame, "method", frame), "consumer_tag", "")
            if frame.name == "Basic.Deliver" and not tag.startswith("auto"):
                self.tags[tag, len(self.heard[tag])] = frame.method.delivery_tag
            self.heard[tag].append(describe(frame))
        if frame.name == "Channel.Close":
            self.wire.send(Channel.CloseOk(), channel)
        if frame.name in ("Channel.Close", "Channel.CloseOk"):
            self.call(Channel.Open(), channel)
            if channel == WORK:
                self.tags.clear()
        return frame

    def flush(self):
        """A round trip that does nothing. If the channel has failed, it gives the reason."""
        return self.call(Channel.Flow(True))

    def get(self, queue, no_ack):
        got = self.call(Basic.Get(queue=queue, no_ack=no_ack))
        if got.name == "Basic.GetOk" and not no_ack:
            self.gets += 1
            self.tags["get", self.gets] = got.method.delivery_tag
        return got


class Broker:
    def __init__(self, urls):
        self.urls = urls
        self.clients = [Client(url) for url in urls]

    def reconnect(self, index):
        closed = self.clients[index].call(Connection.Close(200, "", 0, 0), 0)
        self.clients[index].wire.close()
        self.clients[index] = Client(self.urls[index])
        return closed

    def look(self, queues):
        """Each queue's counts, as its client in `queues` sees them, and all that has been heard."""
        counts = {
            queue: describe(self.clients[index].call(Queue.Declare(0, queue, True), WATCH))
            for queue, index in queues.items()
        }
        for client in self.clients:
            assert client.flush().name == "Channel.FlowOk"
        return counts, [{tag: list(f) for tag, f in c.heard.items()} for c in self.clients]

    def close(self):
        for client in self.clients:
            client.wire.close()


def converge(ours, theirs, queues):
    """Waits until RabbitMQ has come to rest and topicmesh shows the same. Gives the counts."""
    give_up = time.monotonic() + DEADLINE / 4
    expected = theirs.look(queues)
    while True:
        seen = ours.look(queues)
        earlier, expected = expected, theirs.look(queues)
        if seen == expected == earlier or time.monotonic() > give_up:
            assert seen == expected
            return expected[0]
        time.sleep(0.001)
