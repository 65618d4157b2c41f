"""A late subscriber still gets every price. Needs `topicmesh up examples/prices.yaml`."""

from itertools import islice

import pika

from shards import connect, consume

feed = connect(shard=0)
feed.confirm_delivery()


def quote(currency: str, price: str) -> None:
    properties = pika.BasicProperties(headers={"LVCacheKey": currency})
    feed.basic_publish("prices", f"fx.{currency}", f"{currency} {price}", properties)


quote("eur", "1.07")
quote("gbp", "1.27")
quote("eur", "1.08")

# An ordinary subscriber, which knows nothing of the cache.
screen = connect(shard=0)
screen.queue_declare("screen", exclusive=True)
screen.queue_bind("screen", "prices", "fx.*")
prices = consume(screen, "screen")
for price in islice(prices, 2):
    print("kept:", price.body)

quote("gbp", "1.28")
print("live:", next(prices).body)
