use amq_protocol::{
    frame::AMQPFrame,
    protocol::{AMQPClass, basic, exchange, queue},
    types::{FieldTable, generation::gen_field_table},
};
use fastrand::Rng;
use topicmesh_properties::{Malformed, RawTable};

use super::{encode, for_seeds, generate};
use crate::{
    check_frames,
    wire::{BindMethod, Consume, Method, Publish},
};

/// Random arguments, from which each method takes what it needs.
struct Arguments {
    names: [String; 3],
    bits: [bool; 5],
    tag: u64,
    table: FieldTable,
    table_bytes: Vec<u8>,
}

impl Arguments {
    fn new(rng: &mut Rng) -> Self {
        let (table, _) = generate::table(rng, 2);
        let table_bytes = gen_field_table(&table)(Vec::new().into()).unwrap().write;
        let names = [(); 3].map(|()| generate::name(rng));
        Self { names, bits: [(); 5].map(|()| rng.bool()), tag: rng.u64(..), table, table_bytes }
    }

    /// Each method in the oracle's terms and in ours.
    fn methods(&self) -> Vec<(AMQPClass, Method<'_>)> {
        use AMQPClass::{Basic, Exchange, Queue};
        use {basic::AMQPMethod as B, exchange::AMQPMethod as E, queue::AMQPMethod as Q};

        let ([x, y, z], [a, b, c, d, e], tag) =
            (self.names.each_ref().map(String::as_str), self.bits, self.tag);
        let (table, arguments) = (|| self.table.clone(), RawTable(&self.table_bytes[4..]));
        let bind = BindMethod { destination: x, source: y, key: z, no_wait: a, arguments };
        vec![
            (
                Exchange(E::Declare(exchange::Declare {
                    exchange: x.into(),
                    kind: y.into(),
                    passive: a,
                    durable: b,
                    auto_delete: c,
                    internal: d,
                    nowait: e,
                    arguments: table(),
                })),
                Method::ExchangeDeclare {
                    name: x,
                    kind: y,
                    passive: a,
                    durable: b,
                    auto_delete: c,
                    internal: d,
                    no_wait: e,
                    arguments,
                },
            ),
            (
                Exchange(E::Delete(exchange::Delete {
                    exchange: x.into(),
                    if_unused: a,
                    nowait: b,
                })),
                Method::ExchangeDelete { name: x, if_unused: a, no_wait: b },
            ),
            (
                Exchange(E::Bind(exchange::Bind {
                    destination: x.into(),
                    source: y.into(),
                    routing_key: z.into(),
                    nowait: a,
                    arguments: table(),
                })),
                Method::ExchangeBind(bind),
            ),
            (
                Exchange(E::Unbind(exchange::Unbind {
                    destination: x.into(),
                    source: y.into(),
                    routing_key: z.into(),
                    nowait: a,
                    arguments: table(),
                })),
                Method::ExchangeUnbind(bind),
            ),
            (
                Queue(Q::Declare(queue::Declare {
                    queue: x.into(),
                    passive: a,
                    durable: b,
                    exclusive: c,
                    auto_delete: d,
                    nowait: e,
                    arguments: table(),
                })),
                Method::QueueDeclare {
                    name: x,
                    passive: a,
                    durable: b,
                    exclusive: c,
                    auto_delete: d,
                    no_wait: e,
                    arguments,
                },
            ),
            (
                Queue(Q::Bind(queue::Bind {
                    queue: x.into(),
                    exchange: y.into(),
                    routing_key: z.into(),
                    nowait: a,
                    arguments: table(),
                })),
                Method::QueueBind(bind),
            ),
            (
                Queue(Q::Unbind(queue::Unbind {
                    queue: x.into(),
                    exchange: y.into(),
                    routing_key: z.into(),
                    arguments: table(),
                })),
                Method::QueueUnbind(BindMethod { no_wait: false, ..bind }),
            ),
            (
                Queue(Q::Purge(queue::Purge { queue: x.into(), nowait: a })),
                Method::QueuePurge { name: x, no_wait: a },
            ),
            (
                Queue(Q::Delete(queue::Delete {
                    queue: x.into(),
                    if_unused: a,
                    if_empty: b,
                    nowait: c,
                })),
                Method::QueueDelete { name: x, if_unused: a, if_empty: b, no_wait: c },
            ),
            (
                Basic(B::Qos(basic::Qos { prefetch_count: tag as u16, global: a })),
                Method::Qos { size: 0, count: tag as u16, global: a },
            ),
            (
                Basic(B::Consume(basic::Consume {
                    queue: x.into(),
                    consumer_tag: y.into(),
                    no_local: a,
                    no_ack: b,
                    exclusive: c,
                    nowait: d,
                    arguments: table(),
                })),
                Method::Consume(Consume {
                    queue: x,
                    tag: y.as_bytes(),
                    no_ack: b,
                    exclusive: c,
                    no_wait: d,
                    arguments,
                }),
            ),
            (
                Basic(B::Cancel(basic::Cancel { consumer_tag: x.into(), nowait: a })),
                Method::Cancel { tag: x.as_bytes(), no_wait: a },
            ),
            (
                Basic(B::Publish(basic::Publish {
                    exchange: x.into(),
                    routing_key: y.into(),
                    mandatory: a,
                    immediate: b,
                })),
                Method::Publish(Publish {
                    exchange: x.as_bytes(),
                    routing_key: y.as_bytes(),
                    mandatory: a,
                    immediate: b,
                }),
            ),
            (
                Basic(B::Get(basic::Get { queue: x.into(), no_ack: a })),
                Method::Get { queue: x, no_ack: a },
            ),
            (
                Basic(B::Ack(basic::Ack { delivery_tag: tag, multiple: a })),
                Method::Ack { tag, multiple: a },
            ),
            (
                Basic(B::Nack(basic::Nack { delivery_tag: tag, multiple: a, requeue: b })),
                Method::Nack { tag, multiple: a, requeue: b },
            ),
            (
                Basic(B::Reject(basic::Reject { delivery_tag: tag, requeue: a })),
                Method::Nack { tag, multiple: false, requeue: a },
            ),
        ]
    }
}

#[test]
fn methods_are_read_as_the_oracle_wrote_them_and_refused_if_cut_short() {
    for_seeds(300, |rng| {
        for (theirs, ours) in Arguments::new(rng).methods() {
            let frame = encode(&AMQPFrame::Method(1, theirs));
            let payload = &frame[7..frame.len() - 1];
            assert_eq!(Method::decode(payload), Ok(ours));
            let cut = &payload[..rng.usize(..payload.len())];
            assert_eq!(Method::decode(cut), Err(Malformed::Truncated));
        }
    });
}

#[test]
fn damaged_methods_break_no_promise() {
    for_seeds(300, |rng| {
        for (theirs, _) in Arguments::new(rng).methods() {
            let mut frame = encode(&AMQPFrame::Method(1, theirs));
            generate::damage(rng, &mut frame);
            check_frames(&frame);
        }
    });
}
