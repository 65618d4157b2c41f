"""The x-consistent-hash exchange."""

import pytest

from pika_tools import declare, drain, publish, refused

KEYS = [f"key-{i}" for i in range(300)]


def spread(
    estate, shard, queues, send=lambda channel, key: publish(channel, "ring", key, key), keys=KEYS
):
    """The queue that each key reaches."""
    channel = estate.channel(shard)
    for key in keys:
        send(channel, key)
    got = [(key, queue) for queue in queues for key in drain(channel, queue)]
    assert sorted(key for key, _ in got) == sorted(keys)
    return dict(got)


def ring(estate, weights, **arguments):
    channel = estate.channel(0)
    channel.exchange_declare("ring", "x-consistent-hash", arguments=arguments)
    for queue, weight in weights.items():
        channel.queue_bind(declare(channel, queue), "ring", str(weight))
    return channel


def test_every_shard_agrees_and_a_new_queue_takes_only_its_share(estate):
    ring(estate, {"a": 10, "b": 30})
    before = spread(estate, 1, "ab")
    assert 45 < list(before.values()).count("a") < 105
    channel = ring(estate, {"c": 10})
    after = spread(estate, 2, "abc")
    moved = [after[key] for key in KEYS if after[key] != before[key]]
    assert set(moved) == {"c"} and 30 < len(moved) < 90
    channel.queue_delete("c")
    assert spread(estate, 0, "ab", keys=KEYS[:50]).items() <= before.items()


@pytest.mark.parametrize(
    ("argument", "properties"),
    [
        ({"hash-header": "tenant"}, lambda key: {"headers": {"tenant": key}}),
        ({"hash-property": "message_id"}, lambda key: {"message_id": key}),
        ({"hash-property": "correlation_id"}, lambda key: {"correlation_id": key}),
        ({"hash-property": "timestamp"}, lambda key: {"timestamp": int(key[4:])}),
    ],
)
def test_a_header_or_a_property_stands_in_for_the_key(estate, argument, properties):
    ring(estate, {"a": 1, "b": 1}, **argument)

    def through(shard):
        def send(channel, key):
            publish(channel, "ring", f"any {shard}", key, **properties(key))

        return spread(estate, shard, "ab", send, KEYS[:20])

    first = through(1)
    assert set(first.values()) == {"a", "b"} and through(2) == first


def test_what_cannot_be_hashed_is_refused(estate):
    channel = ring(estate, {"a": 1})
    for weight in ["heavy", "0"]:
        with refused(channel, 406) as spare:
            spare.queue_bind("a", "ring", weight)
    for arguments in [
        {"hash-property": "colour"},
        {"hash-header": "a", "hash-property": "message_id"},
    ]:
        with refused(channel, 406) as spare:
            spare.exchange_declare("other", "x-consistent-hash", arguments=arguments)
