"""aio-pika, with its patterns and its recovery."""

import asyncio

import aio_pika
import pytest
from aio_pika.patterns import JsonRPC


def test_pipelined_confirms_and_an_iterating_consumer(urls, name):
    async def scenario():
        async with await aio_pika.connect(urls[0]) as one, await aio_pika.connect(urls[1]) as two:
            publishing = await one.channel(on_return_raises=True)
            exchange = await publishing.declare_exchange(name, aio_pika.ExchangeType.TOPIC)
            consuming = await two.channel()
            await consuming.set_qos(prefetch_count=10)
            queue = await consuming.declare_queue(name, durable=True)
            await queue.bind(name, "eur.*")

            with pytest.raises(aio_pika.exceptions.PublishError):
                await exchange.publish(aio_pika.Message(b"lost"), "gbp.usd")
            sent = [str(number).encode() for number in range(200)]
            await asyncio.gather(*(exchange.publish(aio_pika.Message(b), "eur.usd") for b in sent))
            received = []
            async with queue.iterator() as messages:
                while len(received) < len(sent):
                    async with (message := await anext(messages)).process():
                        received.append(message.body)
            assert received == sent

    asyncio.run(scenario())


def test_rpc(urls, name):
    async def multiply(*, x, y):
        return x * y

    async def scenario():
        async with await aio_pika.connect(urls[1]) as one, await aio_pika.connect(urls[2]) as two:
            server, caller = [await JsonRPC.create(await c.channel()) for c in (one, two)]
            await server.register(name, multiply, auto_delete=True)
            calls = (caller.call(name, {"x": x, "y": 7}) for x in range(20))
            assert await asyncio.gather(*calls) == list(range(0, 140, 7))

    asyncio.run(scenario())


def test_a_robust_connection_recovers_its_exclusive_queue_after_a_crash(start_cluster):
    cluster = start_cluster({"shards": 3})

    async def scenario():
        subscriber = await aio_pika.connect_robust(cluster.urls[1] + "?reconnect_interval=0.2")
        async with subscriber, await aio_pika.connect(cluster.urls[0]) as publisher:
            received, recovered = asyncio.Queue(), asyncio.Event()
            subscriber.reconnect_callbacks.add(lambda _: recovered.set())
            queue = await (await subscriber.channel()).declare_queue("mine", exclusive=True)
            await queue.bind("prices", "#")
            await queue.consume(received.put, no_ack=True)

            await asyncio.to_thread(cluster.kill, 1)
            await recovered.wait()
            exchange = await (await publisher.channel()).get_exchange("prices")
            await exchange.publish(aio_pika.Message(b"1.08"), "eur.usd")
            assert (await received.get()).body == b"1.08"

    asyncio.run(scenario())
