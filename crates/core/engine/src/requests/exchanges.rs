//! Declaring and inspecting exchanges.

use topicmesh_proto::peer::edit::Kind;

use super::{
    attempt::{Attempt, Outcome, Step},
    wait::Wait,
};
use crate::{ExchangeDeclaration, Reply, topology::exchanges};

pub(super) fn declare(declaration: &ExchangeDeclaration, cx: &mut Attempt<'_>) -> Outcome {
    let (exchange, name, tables) =
        (exchanges::read(declaration, cx.vhost)?, &declaration.name, cx.base.tables());
    if let Ok(current) = exchanges::named(cx.vhost, name, tables) {
        exchanges::check_same_exchange(
            &exchanges::declaration(current),
            declaration,
            &cx.vhost.name,
        )?;
        let wait =
            Wait::InForce { topology: tables.exchanges.since(cx.vhost.id, name), durable: true };
        return Ok(Step::ReplyAfter(wait, Reply::Done));
    }
    exchanges::check_new(&exchange, cx.base)?;
    Ok(cx.edit(Kind::DeclareExchange(exchange), true, Reply::Done))
}

pub(super) fn inspect(name: &str, cx: &Attempt<'_>) -> Outcome {
    exchanges::check_not_default(name)?;
    exchanges::named(cx.vhost, name, cx.base.tables()).map(|_| Step::Reply(Reply::Done))
}
