//! The router against a model that walks every binding for every message.

use fastrand::Rng;
use topicmesh_log::Origin;

use super::*;
use crate::{DeadLettered, Death, Value};

const EXCHANGES: [(&str, Matcher); 5] = [
    ("d", Matcher::Direct),
    ("f", Matcher::Fanout),
    ("t", Matcher::Topic),
    ("u", Matcher::Topic),
    ("h", Matcher::Headers),
];

/// Each byte of the properties is the name of a header that is true.
struct Letters;

impl Dialect for Letters {
    fn header(&self, message: &Message<'_>, name: &str) -> Option<Value> {
        message.properties.contains(&name.as_bytes()[0]).then_some(Value::Boolean(true))
    }

    fn dead_letter(&self, _: &Message<'_>, _: &Death<'_>) -> DeadLettered {
        DeadLettered::default()
    }
}

fn phrase(words: &[&str], random: &mut Rng) -> String {
    (0..random.usize(..4)).map(|_| words[random.usize(..words.len())]).collect::<Vec<_>>().join(".")
}

fn words(phrase: &str) -> Vec<&str> {
    if phrase.is_empty() { Vec::new() } else { phrase.split('.').collect() }
}

fn fits(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        (["#", rest @ ..], _) => (0..=key.len()).any(|taken| fits(rest, &key[taken..])),
        ([word, pattern @ ..], [first, key @ ..]) => {
            (*word == "*" || word == first) && fits(pattern, key)
        }
        _ => pattern.is_empty() && key.is_empty(),
    }
}

fn random_bind(random: &mut Rng) -> Bind {
    let (source, matcher) = EXCHANGES[random.usize(..EXCHANGES.len())];
    let headers = ["p", "q"].into_iter().filter(|_| random.bool());
    let arguments =
        value::table_to_proto(&headers.map(|name| (name.into(), Value::Boolean(true))).collect());
    let to_queue = random.u64(..5);
    let is_fallback = to_queue == 0 && random.bool();
    Bind {
        source: source.into(),
        matcher: if is_fallback { Matcher::Fallback } else { matcher }.into(),
        key: phrase(&["a", "b", "", "*", "#"], random),
        arguments,
        to_queue,
        to_exchange: EXCHANGES[random.usize(..EXCHANGES.len())].0.into(),
        ..Bind::default()
    }
}

fn walk<'a>(
    binds: &[&'a Bind],
    exchange: &'a str,
    key: &str,
    headers: &str,
    seen: &mut BTreeSet<&'a str>,
) -> BTreeSet<QueueId> {
    if !seen.insert(exchange) {
        return BTreeSet::new();
    }
    let own = || binds.iter().filter(|bind| bind.source == exchange);
    let matches = |bind: &&&Bind| match bind.matcher() {
        Matcher::Direct => bind.key == key,
        Matcher::Fanout => true,
        Matcher::Topic => fits(&words(&bind.key), &words(key)),
        Matcher::Headers => bind.arguments.keys().all(|name| headers.contains(name)),
        Matcher::Fallback | Matcher::ConsistentHash => false,
    };
    let mut taken: Vec<_> = own().filter(matches).collect();
    if taken.is_empty() {
        taken.extend(own().filter(|bind| bind.matcher() == Matcher::Fallback));
    }
    let follow = |bind: &&'a Bind| match bind.to_queue {
        0 => walk(binds, &bind.to_exchange, key, headers, seen),
        id => [QueueId(id)].into(),
    };
    taken.into_iter().flat_map(follow).collect()
}

#[test]
fn any_message_of_the_past_is_routed_by_the_bindings_of_its_time() {
    let at = |offset| Position { origin: Origin(1), offset };
    for seed in 0..200 {
        let (mut random, mut router, mut routes) =
            (Rng::with_seed(seed), Router::default(), Routes::default());
        let mut lifetimes = Vec::new();
        for start in (0..120).step_by(4) {
            let (bind, end) = (random_bind(&mut random), start + 1 + 4 * random.u64(..40));
            router.insert(at(start), Edge { bind: bind.clone(), since: start });
            router.end(at(start), End { until: end, record: at(end) });
            lifetimes.push((start..end, bind));
        }
        let horizon = random.u64(..60);
        router.prune(&Vector([(Origin(1), horizon)].into()));

        for offset in (horizon..200).filter(|offset| offset % 2 == 0) {
            let (exchange, key) = (
                EXCHANGES[random.usize(..EXCHANGES.len())].0,
                phrase(&["a", "b", ""], &mut random),
            );
            let headers = phrase(&["p", "q"], &mut random);
            let message = Message {
                exchange: exchange.as_bytes(),
                routing_key: key.as_bytes(),
                properties: headers.as_bytes(),
                ..Message::default()
            };
            let query = Query::new(&message, offset);
            router.route(&query, &Letters, &mut routes);

            let binds: Vec<_> = lifetimes
                .iter()
                .filter(|(life, _)| life.contains(&offset))
                .map(|(_, bind)| bind)
                .collect();
            let expected = walk(&binds, exchange, &key, &headers, &mut BTreeSet::new());
            assert_eq!(
                routes.queues,
                Vec::from_iter(expected),
                "seed {seed}, {exchange} {key:?} at {offset}"
            );
        }
    }
}

#[test]
fn many_routing_keys_match_each_binding_once() {
    let at = |offset| Position { origin: Origin(1), offset };
    for (matcher, key) in [(Matcher::Topic, "#"), (Matcher::Direct, "k")] {
        let (mut router, mut routes) = (Router::default(), Routes::default());
        for to_queue in 1..=100 {
            let bind =
                Bind { matcher: matcher.into(), key: key.into(), to_queue, ..Bind::default() };
            router.insert(at(to_queue), Edge { bind, since: 0 });
        }
        let message = Message { extra_keys: &b"\x01k".repeat(1000), ..Message::default() };
        let query = Query::new(&message, 0);
        router.route(&query, &Letters, &mut routes);
        assert_eq!((routes.queues.len(), routes.matched.len()), (100, 100));
    }
}
