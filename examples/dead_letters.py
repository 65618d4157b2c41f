"""A billing service that rejects what it cannot bill.

Needs `topicmesh up deploy/examples/orders.yaml`. Its arguments are the currencies that it knows.
It works off what is waiting, and stops.
"""

import json
import sys
from itertools import islice

from shards import connect, consume, waiting

channel = connect(shard=1)
channel.queue_declare("billing", durable=True)
channel.queue_bind("billing", "orders", "order.*")

for delivery in islice(consume(channel, "billing"), waiting(channel, "billing")):
    order = json.loads(delivery.body)
    if order["currency"] in sys.argv[1:]:
        print("billed order", order["id"])
        channel.basic_ack(delivery.tag)
    else:
        print("rejected order", order["id"])
        channel.basic_reject(delivery.tag, requeue=False)
print(waiting(channel, "billing"), "left")
channel.connection.close()
