//! What a receiver's `attach` asks for.

use topicmesh_engine::{ConsumeOptions, ReplayFrom, Request, Table, Value};
use topicmesh_selector::Selector;

use super::{
    Cleanup, Plan, Role,
    outbound::Outbound,
    provide,
    responder::Responder,
    subscription::{self, Interest},
    terminus::{Terminus, dynamic_queue},
};
use crate::{
    address::Node,
    context::{Context, Place},
    error::{Condition, Error},
    message::{self, Stamp},
    wire::{Attach, Encode, Malformed, Raw, State, code, put_map},
};

/// The queue that a link will consume.
pub(super) struct Supply {
    pub(super) queue: String,
    /// What must be done first.
    pub(super) steps: Vec<Request>,
    pub(super) exclusive: bool,
    pub(super) cleanup: Cleanup,
    /// For the consumer. A subscription has its selector on its binding.
    pub(super) selector: Option<String>,
    pub(super) browses: bool,
}

impl Supply {
    pub(super) fn new(queue: String) -> Self {
        Self {
            queue,
            steps: Vec::new(),
            exclusive: false,
            cleanup: Cleanup::Keep,
            selector: None,
            browses: false,
        }
    }
}

pub(super) fn plan(place: Place, attach: &Attach<'_>, cx: &mut Context<'_>) -> Result<Plan, Error> {
    let source = Terminus::decode(attach.source, code::SOURCE)?;
    if source.is_management() {
        let role = Role::Responder(Responder::new(place));
        return Ok(Plan { role, terminus: source.grant(None, &()), ..Plan::default() });
    }
    let (supply, terminus) = match attach.source.is_null() {
        true => subscription::look_up(attach, cx)?,
        false => resolve(&source, attach, cx)?,
    };
    let Supply { queue, mut steps, exclusive, cleanup, selector, browses } = supply;
    let priority =
        ["priority", "rabbitmq:priority"].iter().find_map(|name| attach.properties.get(name));
    let priority =
        priority.and_then(Raw::integer).unwrap_or(0).clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    let options = ConsumeOptions {
        metered: Some(0),
        exclusive,
        priority,
        selector,
        browses,
        ..Default::default()
    };
    steps.push(Request::Consume { queue: queue.clone(), options });
    let steps =
        steps.into_iter().map(|step| cx.client.user.authorize(step)).collect::<Result<_, _>>()?;
    let default_outcome = State::decode(source.default_outcome())?.outcome;
    let role = Role::Outbound(Outbound::new(place, queue, attach, default_outcome));
    Ok(Plan { role, terminus, steps, cleanup })
}

fn resolve(
    source: &Terminus<'_>,
    attach: &Attach<'_>,
    cx: &mut Context<'_>,
) -> Result<(Supply, Vec<u8>), Error> {
    let filters = Filters::decode(source.filters())?;
    let node = if source.is_dynamic() { None } else { source.node(cx)? };
    let arguments = filters.replay_arguments()?;
    if !arguments.is_empty()
        && !matches!(node, Some(Node::Topic { .. } | Node::Queue { topic: Some(_), .. }))
    {
        return Err(Condition::InvalidField.because(
            "x-replay-from is for a new subscription to a topic, and this source is a queue; \
             use `topicmesh subscriptions rewind`",
        ));
    }
    let steps = node.as_ref().map(|node| provide::steps_with(node, &arguments, cx));
    let mut steps = steps.transpose()?.unwrap_or_default();
    if let Some(Node::Topic { exchange, key, .. }) = node {
        let selector = filters.selector(source.is_durable(), cx.shared.stamp);
        let interest =
            Interest { exchange, key: key.unwrap_or_else(|| "#".to_owned()), selector, arguments };
        let mut supply = subscription::subscribe(interest, source, attach, cx)?;
        steps.append(&mut supply.steps);
        return Ok((Supply { steps, ..supply }, source.grant(None, &filters)));
    }
    // JMS has no-local only for topics.
    let filters = Filters { no_local: None, ..filters };
    let selector = filters.text.map(str::to_owned);
    match node {
        Some(Node::Queue { name, .. }) => {
            let supply =
                Supply { steps, selector, browses: source.wants_copies(), ..Supply::new(name) };
            Ok((supply, source.grant(None, &filters)))
        }
        _ if source.is_dynamic() => {
            let (name, address, declare) = dynamic_queue(cx);
            let cleanup = Cleanup::Temporary(name.clone());
            let supply = Supply { steps: vec![declare], cleanup, selector, ..Supply::new(name) };
            Ok((supply, source.grant(Some(&address), &filters)))
        }
        _ => {
            Err(Condition::InvalidField.because("a source needs an address, unless it is dynamic"))
        }
    }
}

/// The filters that we apply. The standard ones are told by their descriptors, since clients differ
/// in the keys.
#[derive(Default)]
struct Filters<'a> {
    /// The selector, unless it is blank.
    text: Option<&'a str>,
    selector: Option<(Raw<'a>, Raw<'a>)>,
    no_local: Option<(Raw<'a>, Raw<'a>)>,
    replay: Option<(Raw<'a>, Raw<'a>)>,
}

impl<'a> Filters<'a> {
    fn decode(map: Raw<'a>) -> Result<Self, Error> {
        let mut filters = Self::default();
        for (key, filter) in map.entries() {
            match filter.described() {
                Some((code::SELECTOR_FILTER, _)) if filters.selector.is_some() => {
                    return Err(Condition::InvalidField
                        .because("a source may have one selector; join them with AND"));
                }
                Some((code::SELECTOR_FILTER, value)) => {
                    let text =
                        value.text().ok_or(Malformed::Expected("a string as the selector"))?;
                    Selector::parse(text)
                        .map_err(|error| Condition::InvalidField.because(error.to_string()))?;
                    filters.text = Some(text).filter(|text| !text.trim().is_empty());
                    filters.selector = Some((key, filter));
                }
                Some((code::NO_LOCAL_FILTER, _)) => filters.no_local = Some((key, filter)),
                _ if [key, filter.undescribe().unwrap_or_default().0]
                    .iter()
                    .any(|name| name.text() == Some(ReplayFrom::ARGUMENT)) =>
                {
                    filters.replay = Some((key, filter))
                }
                _ => {}
            }
        }
        Ok(filters)
    }

    /// What a binding needs in order to replay as asked.
    fn replay_arguments(&self) -> Result<Table, Error> {
        let Some((_, filter)) = self.replay else { return Ok(Table::new()) };
        let from = filter.undescribe().map_or(filter, |(_, from)| from);
        let from = from
            .timestamp()
            .map(Value::Integer)
            .or_else(|| message::value(from))
            .unwrap_or(Value::Null);
        ReplayFrom::read(&from).map_err(|why| {
            Condition::InvalidField
                .because(format!("invalid filter '{}': {why}", ReplayFrom::ARGUMENT))
        })?;
        Ok([(ReplayFrom::ARGUMENT.into(), from)].into())
    }

    /// The selector and no-local, as one selector. A durable subscription outlives its connection,
    /// so there "local" means the same container, as in JMS.
    fn selector(&self, is_durable: bool, stamp: Stamp) -> Option<String> {
        if self.no_local.is_none() {
            return self.text.map(str::to_owned);
        }
        let (name, own) = match is_durable {
            true => (Stamp::CONTAINER, stamp.container),
            false => (Stamp::CONNECTION, stamp.connection),
        };
        let foreign = format!("\"{name}\" IS NULL OR \"{name}\" <> {own}");
        Some(self.text.map_or(foreign.clone(), |text| format!("({text}) AND ({foreign})")))
    }
}

impl Encode for Filters<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        let applied = || [&self.selector, &self.no_local, &self.replay].into_iter().flatten();
        if applied().next().is_none() {
            return ().encode(out);
        }
        put_map(out, |out| {
            applied().fold(0, |count, (key, filter)| {
                key.encode(out);
                filter.encode(out);
                count + 1
            })
        });
    }
}
