"""W3C trace context through both protocols, and the spans that the shards export."""

import uuid

import pytest
from proton import symbol

from collector import Collector
from harness import wait_for
from pika_tools import await_get, declare, publish
from proton_tools import settle

PARENT = "00f067aa0ba902b7"


def context(trace, flags="01"):
    return {"traceparent": f"00-{trace}-{PARENT}-{flags}", "tracestate": "shop=7"}


@pytest.mark.parametrize("protocol", ["HttpProtobuf", "Grpc"])
def test_a_sampled_message_shows_its_way(start_cluster, open_channel, connect, protocol):
    collector, (acked, dead, unsampled) = Collector(), (uuid.uuid4().hex for _ in range(3))
    with collector.serving(protocol) as endpoint:
        cluster = start_cluster(
            {"shards": 2, "tracing": {"endpoint": endpoint, "protocol": protocol}}
        )
        old, new = open_channel(cluster, 0), connect(cluster.urls[1])
        declare(old, "jobs")
        for headers in context(unsampled, "00"), {"traceparent": "junk"}, context(acked):
            publish(old, "", "jobs", "a", headers=headers, message_id="17")
        receiver = new.receiver("/queues/jobs")
        for _ in range(3):
            settle(message := receiver.next())
        assert message.properties == context(acked)
        receiver.close()

        annotations = {symbol(name): value for name, value in context(dead).items()}
        new.sender("/queues/jobs").send("b", annotations=annotations)
        method, properties, _ = await_get(old, "jobs", auto_ack=False)
        assert context(dead).items() <= properties.headers.items()
        old.basic_reject(method.delivery_tag, requeue=False)
        wait_for("the spans", lambda: len(collector.spans) == 9)

    def way(trace):
        return {span.name: its["service.instance.id"][-1] for span, its in collector.of(trace)}

    assert way(acked) == {"stored": "0", "replicated": "0", "delivered": "1", "acked": "1"}
    home = str(cluster.subscription("jobs")["home"])
    ends = {"delivered": "0", "rejected": "0", "dead-lettered": home}
    assert way(dead) == {"stored": "1", "replicated": "1", **ends}
    for span, its in collector.spans:
        assert (span.parent_span_id.hex(), span.trace_state) == (PARENT, "shop=7")
        assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano
        assert its["messaging.rabbitmq.destination.routing_key"] == "jobs"
        assert its.get("topicmesh.reason") == ("rejected" if span.name == "dead-lettered" else None)


def test_a_collector_that_is_away_holds_up_nothing(start_cluster, open_channel):
    with Collector().serving("HttpProtobuf") as endpoint:
        pass
    cluster = start_cluster({"shards": 1, "tracing": {"endpoint": endpoint}})
    publish(open_channel(cluster, 0), "prices", "a", "a", headers=context(uuid.uuid4().hex))
    dropped = "topicmesh_broker_dropped_spans_total 2\n"
    wait_for("the count", lambda: dropped in cluster.get(0, "/metrics"))
    assert "cannot export spans" in cluster.log()
