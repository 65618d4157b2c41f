//! Finding text in a message as people are shown it, in any letter case.

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;
use topicmesh_admin::pair;
use topicmesh_engine::Stored;

use super::{Fault, message::Reader};

pub struct Search(Regex);

impl Search {
    pub fn new(text: Option<&str>) -> Result<Option<Self>, Fault> {
        let compile = |text| RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build();
        let compiled = text.map(compile).transpose();
        Ok(compiled.map_err(|_| Fault::invalid("the search is too long; shorten it"))?.map(Self))
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.0.is_match(text.as_bytes())
    }

    pub fn finds(&self, stored: &Stored) -> bool {
        let message = stored.message();
        let shown = Reader::new(Some(0)).view(Default::default(), stored.time_ms(), &message);
        let is_in_pair = |(name, value): (&String, &Value)| {
            self.is_in(&pair(name, value))
                || value.as_str().is_some_and(|text| self.is_in(&format!("{name}={text}")))
        };
        self.is_in(&shown.routing_key)
            || shown.headers.iter().chain(&shown.properties).any(is_in_pair)
            || self.0.is_match(message.body)
    }
}
