//! Declaring and inspecting exchanges.

use topicmesh_proto::peer::edit::Kind;

use super::{
    attempt::{Attempt, Outcome, Step},
    wait::Wait,
};
use crate::{ExchangeDeclaration, RefusalKind, Reply, topology::exchanges};

pub(super) fn declare(declaration: &ExchangeDeclaration, cx: &mut Attempt<'_>) -> Outcome {
    let (exchange, name, tables) =
        (exchanges::read(declaration)?, &declaration.name, cx.base.tables());
    if let Ok(current) = exchanges::named(name, tables) {
        exchanges::check_same(current, &exchange)?;
        let wait = Wait::InForce { topology: tables.exchanges.since(name), durable: true };
        return Ok(Step::ReplyAfter(wait, Reply::Done));
    } else if name.starts_with("amq.") {
        let text = format!("exchange name '{name}' contains reserved prefix 'amq.*'");
        return Err(RefusalKind::AccessRefused.because(text));
    }
    exchanges::check_room(&exchange, cx.base)?;
    Ok(cx.edit(Kind::DeclareExchange(exchange), true, Reply::Done))
}

pub(super) fn inspect(name: &str, cx: &Attempt<'_>) -> Outcome {
    exchanges::check_not_default(name)?;
    exchanges::named(name, cx.base.tables()).map(|_| Step::Reply(Reply::Done))
}
