//! The methods that a client can send.

use topicmesh_properties::{Malformed, RawTable, Reader};

use super::{MethodId, id};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Method<'a> {
    StartOk {
        properties: RawTable<'a>,
        mechanism: &'a [u8],
        response: &'a [u8],
    },
    TuneOk(Tuning),
    ConnectionOpen {
        vhost: &'a [u8],
    },
    ConnectionClose,
    ConnectionCloseOk,
    UpdateSecret,
    ChannelOpen,
    ChannelFlow {
        active: bool,
    },
    ChannelClose,
    ChannelCloseOk,
    AccessRequest,
    ExchangeDeclare {
        name: &'a str,
        kind: &'a str,
        passive: bool,
        durable: bool,
        auto_delete: bool,
        internal: bool,
        no_wait: bool,
        arguments: RawTable<'a>,
    },
    ExchangeDelete {
        name: &'a str,
        if_unused: bool,
        no_wait: bool,
    },
    ExchangeBind(BindMethod<'a>),
    ExchangeUnbind(BindMethod<'a>),
    QueueDeclare {
        name: &'a str,
        passive: bool,
        durable: bool,
        exclusive: bool,
        auto_delete: bool,
        no_wait: bool,
        arguments: RawTable<'a>,
    },
    QueueBind(BindMethod<'a>),
    QueueUnbind(BindMethod<'a>),
    QueuePurge {
        name: &'a str,
        no_wait: bool,
    },
    QueueDelete {
        name: &'a str,
        if_unused: bool,
        if_empty: bool,
        no_wait: bool,
    },
    Qos {
        size: u32,
        count: u16,
        global: bool,
    },
    Consume(Consume<'a>),
    Cancel {
        tag: &'a [u8],
        no_wait: bool,
    },
    CancelOk,
    Publish(Publish<'a>),
    Get {
        queue: &'a str,
        no_ack: bool,
    },
    Ack {
        tag: u64,
        multiple: bool,
    },
    /// Also `basic.reject`, which is a nack of one.
    Nack {
        tag: u64,
        multiple: bool,
        requeue: bool,
    },
    Recover {
        requeue: bool,
        no_wait: bool,
    },
    ConfirmSelect {
        no_wait: bool,
    },
    TxSelect,
    TxCommit,
    TxRollback,
    /// Unknown, or one that only a server sends.
    Other(MethodId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tuning {
    pub(crate) channel_max: u16,
    pub(crate) frame_max: u32,
    pub(crate) heartbeat_s: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BindMethod<'a> {
    pub(crate) destination: &'a str,
    pub(crate) source: &'a str,
    pub(crate) key: &'a str,
    pub(crate) no_wait: bool,
    pub(crate) arguments: RawTable<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Consume<'a> {
    pub(crate) queue: &'a str,
    pub(crate) tag: &'a [u8],
    pub(crate) no_ack: bool,
    pub(crate) exclusive: bool,
    pub(crate) no_wait: bool,
    pub(crate) arguments: RawTable<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Publish<'a> {
    pub(crate) exchange: &'a [u8],
    pub(crate) routing_key: &'a [u8],
    pub(crate) mandatory: bool,
    pub(crate) immediate: bool,
}

impl<'a> Method<'a> {
    /// Tables are only delimited here, and checked when they are used.
    #[inline]
    pub(crate) fn decode(payload: &'a [u8]) -> Result<Self, Malformed> {
        let mut r = Reader(payload);
        match r.u32()? {
            id::BASIC_PUBLISH => {
                let (_ticket, exchange, routing_key) = (r.u16()?, r.short()?, r.short()?);
                let [mandatory, immediate] = r.bits()?;
                Ok(Self::Publish(Publish { exchange, routing_key, mandatory, immediate }))
            }
            id::BASIC_ACK => {
                let (tag, [multiple]) = (r.u64()?, r.bits()?);
                Ok(Self::Ack { tag, multiple })
            }
            other => Self::decode_rare(other, r),
        }
    }

    fn decode_rare(method: MethodId, mut r: Reader<'a>) -> Result<Self, Malformed> {
        Ok(match method {
            id::CONNECTION_START_OK => {
                Self::StartOk { properties: r.table()?, mechanism: r.short()?, response: r.long()? }
            }
            id::CONNECTION_TUNE_OK => Self::TuneOk(Tuning {
                channel_max: r.u16()?,
                frame_max: r.u32()?,
                heartbeat_s: r.u16()?,
            }),
            id::CONNECTION_OPEN => Self::ConnectionOpen { vhost: r.short()? },
            id::CONNECTION_CLOSE => Self::ConnectionClose,
            id::CONNECTION_CLOSE_OK => Self::ConnectionCloseOk,
            id::CONNECTION_UPDATE_SECRET => Self::UpdateSecret,
            id::CHANNEL_OPEN => Self::ChannelOpen,
            id::CHANNEL_FLOW => Self::ChannelFlow { active: r.bits()? == [true] },
            id::CHANNEL_CLOSE => Self::ChannelClose,
            id::CHANNEL_CLOSE_OK => Self::ChannelCloseOk,
            id::ACCESS_REQUEST => Self::AccessRequest,
            id::EXCHANGE_DECLARE => {
                let (name, kind) = (subject(&mut r)?, r.name()?);
                let [passive, durable, auto_delete, internal, no_wait] = r.bits()?;
                let arguments = r.table()?;
                Self::ExchangeDeclare {
                    name,
                    kind,
                    passive,
                    durable,
                    auto_delete,
                    internal,
                    no_wait,
                    arguments,
                }
            }
            id::EXCHANGE_DELETE => {
                let (name, [if_unused, no_wait]) = (subject(&mut r)?, r.bits()?);
                Self::ExchangeDelete { name, if_unused, no_wait }
            }
            id::EXCHANGE_BIND => Self::ExchangeBind(BindMethod::decode(r, true)?),
            id::EXCHANGE_UNBIND => Self::ExchangeUnbind(BindMethod::decode(r, true)?),
            id::QUEUE_DECLARE => {
                let name = subject(&mut r)?;
                let [passive, durable, exclusive, auto_delete, no_wait] = r.bits()?;
                let arguments = r.table()?;
                Self::QueueDeclare {
                    name,
                    passive,
                    durable,
                    exclusive,
                    auto_delete,
                    no_wait,
                    arguments,
                }
            }
            id::QUEUE_BIND => Self::QueueBind(BindMethod::decode(r, true)?),
            id::QUEUE_UNBIND => Self::QueueUnbind(BindMethod::decode(r, false)?),
            id::QUEUE_PURGE => {
                let (name, [no_wait]) = (subject(&mut r)?, r.bits()?);
                Self::QueuePurge { name, no_wait }
            }
            id::QUEUE_DELETE => {
                let (name, [if_unused, if_empty, no_wait]) = (subject(&mut r)?, r.bits()?);
                Self::QueueDelete { name, if_unused, if_empty, no_wait }
            }
            id::BASIC_QOS => {
                let (size, count, [global]) = (r.u32()?, r.u16()?, r.bits()?);
                Self::Qos { size, count, global }
            }
            id::BASIC_CONSUME => {
                let (queue, tag) = (subject(&mut r)?, r.short()?);
                let [_no_local, no_ack, exclusive, no_wait] = r.bits()?;
                let arguments = r.table()?;
                Self::Consume(Consume { queue, tag, no_ack, exclusive, no_wait, arguments })
            }
            id::BASIC_CANCEL => {
                let (tag, [no_wait]) = (r.short()?, r.bits()?);
                Self::Cancel { tag, no_wait }
            }
            id::BASIC_CANCEL_OK => Self::CancelOk,
            id::BASIC_GET => {
                let (queue, [no_ack]) = (subject(&mut r)?, r.bits()?);
                Self::Get { queue, no_ack }
            }
            id::BASIC_REJECT => {
                let (tag, [requeue]) = (r.u64()?, r.bits()?);
                Self::Nack { tag, multiple: false, requeue }
            }
            id::BASIC_NACK => {
                let (tag, [multiple, requeue]) = (r.u64()?, r.bits()?);
                Self::Nack { tag, multiple, requeue }
            }
            id::BASIC_RECOVER | id::BASIC_RECOVER_ASYNC => {
                let [requeue] = r.bits()?;
                Self::Recover { requeue, no_wait: method == id::BASIC_RECOVER_ASYNC }
            }
            id::CONFIRM_SELECT => Self::ConfirmSelect { no_wait: r.bits()? == [true] },
            id::TX_SELECT => Self::TxSelect,
            id::TX_COMMIT => Self::TxCommit,
            id::TX_ROLLBACK => Self::TxRollback,
            other => Self::Other(other),
        })
    }
}

impl<'a> BindMethod<'a> {
    /// `queue.unbind` alone has no no-wait bit.
    fn decode(mut r: Reader<'a>, has_no_wait: bool) -> Result<Self, Malformed> {
        Ok(Self {
            destination: subject(&mut r)?,
            source: r.name()?,
            key: r.name()?,
            no_wait: has_no_wait && r.bits()? == [true],
            arguments: r.table()?,
        })
    }
}

/// The name of the queue or exchange that a method is about, after the obsolete ticket.
fn subject<'a>(reader: &mut Reader<'a>) -> Result<&'a str, Malformed> {
    reader.u16()?;
    reader.name()
}
