"""What JMS applications do with queues and topics: selectors, browsers and plain names."""

import pytest
from proton import Delivery
from proton.reactor import Copy, Selector

from pika_tools import counts, declare, drain, exists, publish
from proton_tools import Refused, capabilities, settle

QUEUE, TOPIC = capabilities("queue"), capabilities("topic")


def reply_to(request):
    return Selector(f"JMSCorrelationID = '{request}'")


def test_each_requester_gets_its_own_reply_from_one_queue(a, b, old, name, queue):
    publish(old, "", name, "early", correlation_id="2")
    publish(old, "", name, *[f"other {i}" for i in range(300)], correlation_id="nobody's")
    first, second = a.receiver(queue, reply_to(1)), b.receiver(queue, reply_to(2))
    assert first.filters() == ["JMSCorrelationID = '1'"]
    sender = b.sender(queue)
    sender.send("one", correlation_id="1")
    sender.send("late", correlation_id="2")
    assert (first.take(1), second.take(2)) == (["one"], [b"early", "late"])
    assert first.drain() == second.drain() == []
    assert drain(old, name) == [f"other {i}" for i in range(300)]


def test_what_a_selector_gives_back_goes_to_the_next_that_wants_it(a, b, queue):
    a.sender(queue).send("x", properties={"n": 1})
    first = a.receiver(queue, Selector("n = 1"), credit=1)
    message = first.next()
    other, second = b.receiver(queue, Selector("n = 2")), b.receiver(queue, Selector("n < 2"))
    settle(message, Delivery.RELEASED)
    a.sync()
    assert (second.take(1), other.drain()) == (["x"], [])


def test_a_browser_sees_the_queue_in_order_and_takes_nothing(a, b, old, name, queue):
    for n in range(5):
        a.sender(queue).send(str(n), properties={"n": n})
    assert b.receiver(queue, Copy()).drain() == list("01234")
    assert a.receiver(queue, Copy(), Selector("n > 2")).drain() == list("34")
    assert counts(old, name)[0] == 5
    method, _, body = old.basic_get(name)
    assert (body, method.redelivered) == (b"0", False)


def test_a_topic_needs_only_a_name(a, b, name):
    receivers = [client.receiver(f"{name}.news", TOPIC) for client in [a, b]]
    a.sender(f"{name}.news", TOPIC).send("x")
    assert [receiver.take(1) for receiver in receivers] == [["x"], ["x"]]
    with pytest.raises(Refused, match="wildcards go in the subtopic"):
        a.receiver(f"{name}.*", TOPIC)


def test_a_fully_qualified_queue_is_fed_by_its_address(a, b, old, name):
    b.receiver(f"{name}::{name}.billing", QUEUE).close()
    a.sender(name, TOPIC).send("while away")
    assert a.receiver(f"{name}::{name}.billing", QUEUE).take(1) == ["while away"]
    assert counts(old, f"{name}.billing")[1] == 1


def test_a_selector_and_a_browser_go_on_when_the_home_dies(start_cluster, connect, open_channel):
    cluster = start_cluster({"shards": 3}, flags=["--no-restart"])
    declare(open_channel(cluster, 2), "replies")
    home = cluster.subscription("replies")["home"]
    client = connect(cluster.urls[(home + 1) % 3])
    sender = client.sender("/queues/replies")
    for n in range(6):
        sender.send(str(n), correlation_id=str(n % 2))
    picky = client.receiver("/queues/replies", reply_to(1), credit=1)
    browser = client.receiver("/queues/replies", Copy(), reply_to(0), credit=1)
    held, seen = picky.next(), browser.take(1)
    cluster.kill(home)
    settle(held)
    for receiver in [picky, browser]:
        receiver.link.flow(10)
    assert (held.body, picky.take(2), seen + browser.take(2)) == ("1", list("35"), list("024"))
    assert client.receiver("/queues/replies").drain() == list("024")


def test_the_hostname_chooses_a_virtual_host(start_cluster, connect, channel_to):
    cluster = start_cluster({"shards": 1, "virtualHosts": ["shop"]})
    connect(cluster.urls[0], virtual_host="vhost:shop").sender("jobs", QUEUE).send(b"x")
    assert drain(channel_to(f"{cluster.urls[0]}/shop"), "jobs") == ["x"]
    with pytest.raises(Exception, match="none.* not found"):
        connect(cluster.urls[0], virtual_host="vhost:none").sync()


def test_two_colons_never_make_a_queue_that_nothing_feeds(a, b, old, name):
    with pytest.raises(Refused, match="amq.direct/KEY::"):
        a.receiver(f"amq.direct::{name}", QUEUE)
    whole = declare(old, f"App::{name}", "0")
    b.sender(whole, QUEUE).send(b"1")
    b.sender(None).send(b"2", address=whole)
    assert a.receiver(whole, QUEUE).take(3) == [b"0", b"1", b"2"]
    assert not exists(old, name)


ANY = Selector("n >= 0")


@pytest.mark.parametrize(("owners", "others"), [([], [ANY]), ([ANY], []), ([ANY], [ANY])])
def test_a_selector_takes_nothing_from_anothers_group(a, b, queue, owners, others):
    sender = a.sender(queue)
    owner = a.receiver(queue, *owners, credit=1)
    sender.send("g0", group_id="g", properties={"n": 0})
    held, other = owner.next(), b.receiver(queue, *others)
    for body in ["g1", "g2", "h0"]:
        sender.send(body, group_id=body[0], properties={"n": 1})
    assert other.take(1) + other.drain() == ["h0"]
    settle(held)
    owner.link.flow(1)
    assert owner.next().body == "g1"
    other.link.flow(5)
    owner.close()
    assert other.take(2) == ["g1", "g2"]


def test_a_group_moves_on_when_its_selector_wants_no_more_of_it(a, b, queue):
    first, second = a.receiver(queue, Selector("n = 0")), b.receiver(queue, Selector("n = 1"))
    sender = a.sender(queue)
    sender.send("0", group_id="g", properties={"n": 0})
    held = first.next()
    sender.send("1", group_id="g", properties={"n": 1})
    assert second.drain() == []
    second.link.flow(1)
    settle(held)
    a.sync()
    assert (second.take(1), first.drain()) == (["1"], [])
