//! What a shard that asks a queue's home, and the home that answers, agree on.

use crate::ConsumerId;

/// How long a request waits for a queue's home, and how long the home keeps its ask.
pub(crate) const PATIENCE_MS: u64 = 30_000;

/// The id of an ask that wants no answer.
pub(crate) const NO_ANSWER: u64 = 0;

/// Who waits for an answer. The home only repeats the number that stands for this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AskId {
    /// A consumer, to hear whether it is attached.
    Attach(ConsumerId),
    /// A publish, to hear whether a queue with a length limit took it.
    Verdict(u64),
    /// A client's request.
    Request(u64),
}

impl AskId {
    const KIND_BITS: u32 = 2;

    pub fn to_proto(self) -> u64 {
        let (number, kind) = match self {
            Self::Attach(consumer) => (consumer.0, 1),
            Self::Verdict(number) => (number, 2),
            Self::Request(number) => (number, 3),
        };
        number << Self::KIND_BITS | kind
    }

    pub fn from_proto(id: u64) -> Option<Self> {
        let number = id >> Self::KIND_BITS;
        match id % (1 << Self::KIND_BITS) {
            1 => Some(Self::Attach(ConsumerId(number))),
            2 => Some(Self::Verdict(number)),
            3 => Some(Self::Request(number)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_finds_only_its_own_asker() {
        for id in [AskId::Attach(ConsumerId(7)), AskId::Verdict(7), AskId::Request(7)] {
            assert_eq!(AskId::from_proto(id.to_proto()), Some(id));
        }
        assert_eq!(AskId::from_proto(NO_ANSWER), None);
    }
}
