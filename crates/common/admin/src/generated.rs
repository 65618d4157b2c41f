//! The console's `types.d.ts`, from the replies' types. With `GENERATE=1` the test writes it.

use std::{collections::BTreeMap, env, fs};

use ts_rs::{Config, TS, TypeVisitor};

use crate::*;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shard/console/assets/types.d.ts");

/// The console's type check refuses a call to a route that is not listed here.
#[test]
fn the_consoles_types_match_the_replies() {
    let expected = TypeScript::default()
        .route::<GetStatus>()
        .route::<LogOut>()
        .route::<ListConnections>()
        .route::<CloseConnection>()
        .route::<ListSubscriptions>()
        .route::<ShowSubscription>()
        .route::<ListConsumers>()
        .route::<Peek>()
        .route::<ListVhosts>()
        .route::<ListMessages>()
        .route::<MoveMessages>()
        .route::<PurgeSubscription>()
        .route::<DeleteSubscription>()
        .route::<ListDelayed>()
        .route::<ForecastRewind>()
        .route::<RewindSubscription>()
        .route::<ListGroups>()
        .route::<FailGroup>()
        .route::<ListDeadLetters>()
        .route::<ShowDeadLetter>()
        .route::<Redrive>()
        .route::<PurgeDeadLetters>()
        .route::<ListLastValues>()
        .route::<ShowLastValue>()
        .route::<RemoveLastValue>()
        .route::<Publish>()
        .text();
    if env::var_os("GENERATE").is_some() {
        fs::write(FILE, &expected).unwrap();
    }
    let found = fs::read_to_string(FILE).unwrap();
    assert!(found == expected, "the console's types.d.ts differs; run `make generate`");
}

#[derive(Default)]
struct TypeScript {
    /// A line for each route, with its path and its reply's type.
    reads: String,
    changes: String,
    /// The types that those replies are made of, by name.
    declarations: BTreeMap<String, String>,
}

impl TypeScript {
    fn route<R: Route<Reply: TS>>(mut self) -> Self {
        let routes = match R::METHOD {
            Method::Get => &mut self.reads,
            Method::Post => &mut self.changes,
        };
        *routes += &format!("  {:?}: {};\n", R::PATH, R::Reply::name(&config()));
        self.visit::<R::Reply>();
        self
    }

    fn text(self) -> String {
        let mut parts = vec![
            "// Written by `make generate` from crates/common/admin.\n".to_owned(),
            format!("interface Reads {{\n{}}}\n", self.reads),
            format!("interface Changes {{\n{}}}\n", self.changes),
            format!("type Reasons = {REASONS:?};\n"),
        ];
        parts.extend(self.declarations.into_values());
        parts.join("\n")
    }
}

impl TypeVisitor for TypeScript {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        T::visit_generics(self);
        // Only a type that needs a declaration has a path.
        if T::output_path().is_some() {
            let declaration = lay_out(&T::decl(&config()));
            if self.declarations.insert(T::ident(&config()), declaration).is_none() {
                T::visit_dependencies(self);
            }
        }
    }
}

/// `JSON.parse` gives a number for any integer.
fn config() -> Config {
    Config::new().with_large_int("number")
}

/// ts-rs runs fields together and indents nothing.
fn lay_out(declaration: &str) -> String {
    let fields = declaration
        .split_once("= { ")
        .and_then(|(head, rest)| Some((head, rest.strip_suffix("};")?)));
    let Some((head, fields)) = fields else { return format!("{declaration}\n") };
    let mut text = format!("{head}= {{\n");
    for line in fields.lines() {
        let is_comment = line.starts_with("/*") || line.starts_with(" *");
        for part in line.split_inclusive(if is_comment { "\n" } else { ", " }) {
            text += &format!("  {}\n", part.trim_end());
        }
    }
    text + "};\n"
}
