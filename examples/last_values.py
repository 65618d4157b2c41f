"""A late subscriber still gets every rate. Needs `topicmesh up deploy/examples/rates.yaml`."""

from itertools import islice

import pika

from shards import connect, consume

feed = connect(shard=0)
feed.confirm_delivery()


def quote(currency: str, rate: str) -> None:
    properties = pika.BasicProperties(headers={"LVCacheKey": currency})
    feed.basic_publish("rates", f"fx.{currency}", f"{currency} {rate}", properties)


quote("eur", "1.07")
quote("gbp", "1.27")
quote("eur", "1.08")

# An ordinary subscriber, which knows nothing of the cache.
screen = connect(shard=0)
screen.queue_declare("screen", exclusive=True)
screen.queue_bind("screen", "rates", "fx.*")
rates = consume(screen, "screen")
for rate in islice(rates, 2):
    print("kept:", rate.body)

quote("gbp", "1.28")
print("live:", next(rates).body)
