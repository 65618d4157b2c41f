"""Request and reply, with the caller and the server on different shards."""

from harness import wait_for
from pika_tools import Consumer, await_get, counts, declare, exists, publish, refused

REPLY_TO = "amq.rabbitmq.reply-to"


def serve(channel, queue):
    _, request, body = await_get(channel, queue)
    reply = {"correlation_id": request.correlation_id, "mandatory": True}
    publish(channel, "", request.reply_to, body.upper(), **reply)
    return request.reply_to


def test_a_reply_reaches_an_exclusive_queue(a, b, c, name):
    declare(a, name)
    replies = Consumer(b, queue := b.queue_declare("", exclusive=True).method.queue)
    publish(b, "", name, "ping", reply_to=queue, correlation_id="7")
    serve(c, name)
    assert replies.wait(1) == ["PING"]
    assert replies.deliveries[0][1].correlation_id == "7"


def test_a_direct_reply_reaches_only_its_caller(a, b, c, name):
    declare(a, name)
    callers = [Consumer(channel, REPLY_TO, auto_ack=True) for channel in (a, b)]
    for caller, body in zip(callers, "xy", strict=True):
        publish(caller.channel, "", name, body, reply_to=REPLY_TO)
        token = serve(c, name)
    assert [caller.wait(1) for caller in callers] == [["X"], ["Y"]]

    assert token.startswith(REPLY_TO + ".")
    assert counts(c, token) == (0, 1)
    b.close()
    wait_for("the token to lapse", lambda: not exists(c, token))


def test_direct_reply_to_has_rules(a, name):
    assert a.queue_declare(REPLY_TO).method.consumer_count == 1
    with refused(a, 406, "fast reply consumer does not exist") as spare:
        publish(spare, "", name, "m", reply_to=REPLY_TO)
    with refused(a, 406, "reply consumer cannot acknowledge") as spare:
        Consumer(spare, REPLY_TO)
    with refused(a, 406, "reply consumer already set") as spare:
        Consumer(spare, REPLY_TO, auto_ack=True)
        Consumer(spare, REPLY_TO, auto_ack=True)
