//! The numbers of the methods.

/// A class id and a method id, as the four bytes that start a method frame.
pub(crate) type MethodId = u32;

pub(crate) const BASIC_CLASS: u16 = 60;

const fn id(class: u32, method: u32) -> MethodId {
    class << 16 | method
}

/// As in `60.40`.
pub(crate) fn describe(id: MethodId) -> String {
    format!("{}.{}", id >> 16, id & 0xFFFF)
}

pub(crate) const CONNECTION_START: MethodId = id(10, 10);
pub(crate) const CONNECTION_START_OK: MethodId = id(10, 11);
pub(crate) const CONNECTION_TUNE: MethodId = id(10, 30);
pub(crate) const CONNECTION_TUNE_OK: MethodId = id(10, 31);
pub(crate) const CONNECTION_OPEN: MethodId = id(10, 40);
pub(crate) const CONNECTION_OPEN_OK: MethodId = id(10, 41);
pub(crate) const CONNECTION_CLOSE: MethodId = id(10, 50);
pub(crate) const CONNECTION_CLOSE_OK: MethodId = id(10, 51);
pub(crate) const CONNECTION_BLOCKED: MethodId = id(10, 60);
pub(crate) const CONNECTION_UNBLOCKED: MethodId = id(10, 61);
pub(crate) const CONNECTION_UPDATE_SECRET: MethodId = id(10, 70);
pub(crate) const CONNECTION_UPDATE_SECRET_OK: MethodId = id(10, 71);

pub(crate) const CHANNEL_OPEN: MethodId = id(20, 10);
pub(crate) const CHANNEL_OPEN_OK: MethodId = id(20, 11);
pub(crate) const CHANNEL_FLOW: MethodId = id(20, 20);
pub(crate) const CHANNEL_FLOW_OK: MethodId = id(20, 21);
pub(crate) const CHANNEL_CLOSE: MethodId = id(20, 40);
pub(crate) const CHANNEL_CLOSE_OK: MethodId = id(20, 41);

pub(crate) const ACCESS_REQUEST: MethodId = id(30, 10);
pub(crate) const ACCESS_REQUEST_OK: MethodId = id(30, 11);

pub(crate) const EXCHANGE_DECLARE: MethodId = id(40, 10);
pub(crate) const EXCHANGE_DECLARE_OK: MethodId = id(40, 11);
pub(crate) const EXCHANGE_DELETE: MethodId = id(40, 20);
pub(crate) const EXCHANGE_DELETE_OK: MethodId = id(40, 21);
pub(crate) const EXCHANGE_BIND: MethodId = id(40, 30);
pub(crate) const EXCHANGE_BIND_OK: MethodId = id(40, 31);
pub(crate) const EXCHANGE_UNBIND: MethodId = id(40, 40);
pub(crate) const EXCHANGE_UNBIND_OK: MethodId = id(40, 51);

pub(crate) const QUEUE_DECLARE: MethodId = id(50, 10);
pub(crate) const QUEUE_DECLARE_OK: MethodId = id(50, 11);
pub(crate) const QUEUE_BIND: MethodId = id(50, 20);
pub(crate) const QUEUE_BIND_OK: MethodId = id(50, 21);
pub(crate) const QUEUE_PURGE: MethodId = id(50, 30);
pub(crate) const QUEUE_PURGE_OK: MethodId = id(50, 31);
pub(crate) const QUEUE_DELETE: MethodId = id(50, 40);
pub(crate) const QUEUE_DELETE_OK: MethodId = id(50, 41);
pub(crate) const QUEUE_UNBIND: MethodId = id(50, 50);
pub(crate) const QUEUE_UNBIND_OK: MethodId = id(50, 51);

pub(crate) const BASIC_QOS: MethodId = id(60, 10);
pub(crate) const BASIC_QOS_OK: MethodId = id(60, 11);
pub(crate) const BASIC_CONSUME: MethodId = id(60, 20);
pub(crate) const BASIC_CONSUME_OK: MethodId = id(60, 21);
pub(crate) const BASIC_CANCEL: MethodId = id(60, 30);
pub(crate) const BASIC_CANCEL_OK: MethodId = id(60, 31);
pub(crate) const BASIC_PUBLISH: MethodId = id(60, 40);
pub(crate) const BASIC_RETURN: MethodId = id(60, 50);
pub(crate) const BASIC_DELIVER: MethodId = id(60, 60);
pub(crate) const BASIC_GET: MethodId = id(60, 70);
pub(crate) const BASIC_GET_OK: MethodId = id(60, 71);
pub(crate) const BASIC_GET_EMPTY: MethodId = id(60, 72);
pub(crate) const BASIC_ACK: MethodId = id(60, 80);
pub(crate) const BASIC_REJECT: MethodId = id(60, 90);
pub(crate) const BASIC_RECOVER_ASYNC: MethodId = id(60, 100);
pub(crate) const BASIC_RECOVER: MethodId = id(60, 110);
pub(crate) const BASIC_RECOVER_OK: MethodId = id(60, 111);
pub(crate) const BASIC_NACK: MethodId = id(60, 120);

pub(crate) const CONFIRM_SELECT: MethodId = id(85, 10);
pub(crate) const CONFIRM_SELECT_OK: MethodId = id(85, 11);

pub(crate) const TX_SELECT: MethodId = id(90, 10);
pub(crate) const TX_SELECT_OK: MethodId = id(90, 11);
pub(crate) const TX_COMMIT: MethodId = id(90, 20);
pub(crate) const TX_COMMIT_OK: MethodId = id(90, 21);
pub(crate) const TX_ROLLBACK: MethodId = id(90, 30);
pub(crate) const TX_ROLLBACK_OK: MethodId = id(90, 31);
