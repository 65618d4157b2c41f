//! What a resource asks for, as far as it can be judged without a shard.

use topicmesh_proto::v1::{DesiredBinding, DesiredExchange, Subscription};

use crate::{
    ExchangeDeclaration, QueueDeclaration, Refusal, ReplayFrom,
    router::{Filter, HeaderMatch},
    value,
};

/// The declare that the resource stands for, to be given to [`check_queue`](crate::check_queue).
pub fn desired_queue(subscription: &Subscription) -> QueueDeclaration {
    QueueDeclaration {
        name: subscription.name.clone(),
        durable: subscription.durable,
        exclusive: false,
        auto_delete: subscription.auto_delete,
        arguments: value::table_from_proto(&subscription.arguments),
    }
}

pub fn desired_exchange(exchange: &DesiredExchange) -> ExchangeDeclaration {
    ExchangeDeclaration {
        name: exchange.name.clone(),
        kind: exchange.kind.clone(),
        durable: exchange.durable,
        auto_delete: exchange.auto_delete,
        internal: exchange.internal,
        arguments: value::table_from_proto(&exchange.arguments),
    }
}

/// Whether a bind with these arguments would be accepted, whatever the type of its exchange.
pub fn check_desired_binding(binding: &DesiredBinding) -> Result<(), Refusal> {
    HeaderMatch::check(&value::table_from_proto(&binding.arguments))?;
    if let Some(from) = binding.arguments.get(ReplayFrom::ARGUMENT) {
        ReplayFrom::read_argument(from)?;
    }
    Filter::read(&binding.arguments).map(drop)
}
