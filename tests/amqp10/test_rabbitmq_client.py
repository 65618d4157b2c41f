"""RabbitMQ's own AMQP 1.0 library for Python, doing what its examples do."""

import asyncio
import contextlib

import pytest
import rabbitmq_amqp_python_client as rmq
from rabbitmq_amqp_python_client import AddressHelper, OutcomeState

from harness import secret
from pika_tools import await_get, declare, exists


class Enough(Exception):
    pass


class Collector(rmq.AMQPMessagingHandler):
    """Settles `count` messages with the delivery context's method of that name."""

    def __init__(self, count, outcome="accept"):
        super().__init__()
        self.count, self.outcome, self.messages = count, outcome, []

    def on_amqp_message(self, event):
        self.messages.append(event.message)
        if self.outcome:
            getattr(self.delivery_context, self.outcome)(event)
        if len(self.messages) == self.count:
            raise Enough

    def bodies(self, consumer):
        with contextlib.suppress(Enough):
            consumer.run()
        consumer.close()
        return [bytes(message.body) for message in self.messages]


@pytest.fixture
def dial(cluster):
    with contextlib.ExitStack() as stack:

        def dial(shard):
            environment = rmq.Environment(uri=cluster.urls[shard] + "/")
            stack.callback(environment.close)
            connection = environment.connection()
            connection.dial()
            return connection

        yield dial


def test_declare_bind_publish_consume_and_delete(dial, old, name):
    connection = dial(0)
    management = connection.management()
    management.declare_exchange(rmq.ExchangeSpecification(name=name))
    management.declare_queue(rmq.QuorumQueueSpecification(name=name, max_len=100))
    binding = management.bind(rmq.ExchangeToQueueBindingSpecification(name, name, "a key"))
    publisher = dial(1).publisher(AddressHelper.exchange_address(name, "a key"))
    assert publisher.publish(rmq.Message(body=b"purged")).remote_state == OutcomeState.ACCEPTED
    assert management.purge_queue(name) == 1
    for body in [b"1", b"2"]:
        publisher.publish(rmq.Message(body=body))
    assert management.queue_info(name).message_count == 2
    with pytest.raises(rmq.ValidationCodeException):
        management.declare_queue(rmq.ClassicQueueSpecification(name=name))

    collector = Collector(2)
    assert collector.bodies(dial(2).consumer(AddressHelper.queue_address(name), collector)) == [
        b"1",
        b"2",
    ]
    management.unbind(binding)
    with pytest.raises(Exception, match=str(int(OutcomeState.RELEASED))):
        publisher.publish(rmq.Message(body=b"x"))
    management.delete_queue(name)
    management.delete_exchange(name)
    assert not exists(old, name) and not exists(old, exchange=name)


def test_a_discarded_message_is_dead_lettered(dial, old, name):
    dead = declare(old, f"{name}-dead")
    declare(old, name, "bad", dead_letter_exchange="", dead_letter_routing_key=dead)
    collector = Collector(1, "discard")
    collector.bodies(dial(0).consumer(AddressHelper.queue_address(name), collector))
    assert await_get(old, dead)[2] == b"bad"


def test_a_pre_settled_consumer(dial, old, name):
    declare(old, name, "x")
    options, collector = (
        rmq.ConsumerOptions(settle_strategy=rmq.ConsumerSettleStrategy.PreSettled),
        Collector(1, None),
    )
    assert collector.bodies(
        dial(0).consumer(AddressHelper.queue_address(name), collector, options)
    ) == [b"x"]
    assert old.basic_get(name)[0] is None


def test_a_direct_reply_crosses_shards(dial):
    options, collector = (
        rmq.ConsumerOptions(settle_strategy=rmq.ConsumerSettleStrategy.DirectReplyTo),
        Collector(1, None),
    )
    consumer = dial(0).consumer(message_handler=collector, consumer_options=options)
    reply = AddressHelper.message_to_address_helper(rmq.Message(body=b"pong"), consumer.address)
    assert dial(1).publisher().publish(reply).remote_state == OutcomeState.ACCEPTED
    assert collector.bodies(consumer) == [b"pong"]


def test_the_asyncio_interface(cluster, old, name):
    async def send():
        async with (
            rmq.AsyncEnvironment(uri=cluster.urls[0] + "/") as environment,
            await environment.connection() as connection,
        ):
            await (await connection.management()).declare_queue(
                rmq.ClassicQueueSpecification(name=name)
            )
            publisher = await connection.publisher(AddressHelper.queue_address(name))
            await publisher.publish(rmq.Message(body=b"x"))

    asyncio.run(send())
    assert await_get(old, name)[2] == b"x"


def test_management_links_show_only_the_users_own_queues(start_cluster, channel_to):
    user = {"name": "ann", "passwordSecretRef": {"name": "ann"}, "subscribe": ["mine"]}
    cluster = start_cluster({"shards": 1, "users": [user]}, documents=[secret("ann", password="p")])
    for name in ["mine", "other"]:
        declare(channel_to(cluster.urls[0]), name)
    with contextlib.closing(
        rmq.Environment(uri=cluster.urls[0].replace("guest:guest", "ann:p"))
    ) as environment:
        connection = environment.connection()
        connection.dial()
        assert connection.management().queue_info("mine").name == "mine"
        with pytest.raises(rmq.ValidationCodeException, match="403"):
            connection.management().queue_info("other")
