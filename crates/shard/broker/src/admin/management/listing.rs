//! Filtering, sorting, paging and sending a list, as the query string asks.

use std::{convert::Infallible, iter, time::Duration};

use axum::{body::Body, http::header::CONTENT_TYPE, response::IntoResponse};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::OwnedSemaphorePermit;
use topicmesh_admin::rabbitmq::spelt;
use topicmesh_engine::Pattern;

use super::{Answer, Call, Fault};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 500;
/// A longer list is written this many items at a time, so that its JSON is never in memory whole.
const ITEMS_PER_CHUNK: usize = 500;
const PATIENCE: Duration = Duration::from_secs(10);

/// Tools add parameters about samples and statistics, which change nothing here.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    page: Option<usize>,
    page_size: Option<usize>,
    name: String,
    #[serde(deserialize_with = "flag")]
    use_regex: bool,
    sort: String,
    #[serde(deserialize_with = "flag")]
    sort_reverse: bool,
    columns: String,
    #[serde(rename = "if-unused", deserialize_with = "flag")]
    pub if_unused: bool,
    #[serde(rename = "if-empty", deserialize_with = "flag")]
    pub if_empty: bool,
}

pub struct Listing {
    query: Query,
    pattern: Option<Pattern>,
    /// How many items there are, and how many of them have a name that is wanted.
    counts: (usize, usize),
    is_cut: bool,
    _place: OwnedSemaphorePermit,
}

/// Python's libraries write `True`.
fn flag<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    spelt(Value::from(String::deserialize(deserializer)?.to_lowercase()))
        .map_err(serde::de::Error::custom)
}

impl Query {
    pub fn parse(text: Option<&str>) -> Result<Self, Fault> {
        let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(
            text.unwrap_or_default().as_bytes(),
        ));
        let query: Self = serde_path_to_error::deserialize(pairs)
            .map_err(|error| Fault::invalid(format!("the query is wrong: {error}")))?;
        if query.page == Some(0)
            || query.page_size.is_some_and(|size| !(1..=MAX_PAGE).contains(&size))
        {
            return Err(Fault::invalid(format!(
                "page counts from 1, and page_size is from 1 to {MAX_PAGE}"
            ))
            .coded("invalid_pagination_parameters"));
        }
        Ok(query)
    }

    pub async fn begin(mut self, call: &Call) -> Result<Listing, Fault> {
        let pattern =
            self.use_regex.then(|| Pattern::new(&format!("(?i){}", self.name))).transpose();
        let pattern =
            pattern.map_err(|why| Fault::invalid(format!("name is '{}', but {why}", self.name)))?;
        self.name = self.name.to_lowercase();
        let place =
            tokio::time::timeout(PATIENCE, call.state.listings.clone().acquire_owned()).await;
        let place = place.ok().and_then(Result::ok).ok_or_else(|| {
            Fault::unavailable("this shard is sending other long lists; try again")
        })?;
        Ok(Listing { query: self, pattern, counts: (0, 0), is_cut: false, _place: place })
    }

    /// Only the fields that `columns` names, such as `message_stats.publish`.
    pub fn project(&self, item: Value) -> Value {
        if self.columns.is_empty() {
            return item;
        }
        let mut chosen = Value::Object(Map::new());
        for column in self.columns.split(',') {
            let value = field(&item, column);
            if !value.is_null() {
                *column.split('.').fold(&mut chosen, |into, name| &mut into[name]) = value.clone();
            }
        }
        chosen
    }
}

impl Listing {
    /// Counts an item, and gives whether its name is wanted.
    pub fn wants(&mut self, name: &str) -> bool {
        let is_wanted = match &self.pattern {
            Some(pattern) => pattern.matches(name),
            None => self.query.name.is_empty() || name.to_lowercase().contains(&self.query.name),
        };
        self.counts = (self.counts.0 + 1, self.counts.1 + usize::from(is_wanted));
        is_wanted
    }

    /// Drops the items of other pages now, if their order is known already.
    pub fn cut_early<T>(&mut self, items: &mut Vec<T>) -> Result<(), Fault> {
        if self.query.sort.is_empty() { self.cut(items) } else { Ok(()) }
    }

    fn page_size(&self) -> usize {
        self.query.page_size.unwrap_or(DEFAULT_PAGE)
    }

    fn cut<T>(&mut self, items: &mut Vec<T>) -> Result<(), Fault> {
        if std::mem::replace(&mut self.is_cut, true) {
            return Ok(());
        } else if self.query.sort_reverse {
            items.reverse();
        }
        let Some(page) = self.query.page else { return Ok(()) };
        let skipped = (page - 1).saturating_mul(self.page_size());
        if page > 1 && skipped >= items.len() {
            let (size, count) = (self.page_size(), items.len());
            return Err(Fault::invalid(format!("there are {count} items, in pages of {size}"))
                .coded("page_out_of_range"));
        }
        items.drain(..skipped);
        items.truncate(self.page_size());
        Ok(())
    }

    /// `items` are those that it [wants](Self::wants).
    pub async fn respond<T: Send + 'static>(
        mut self,
        mut items: Vec<T>,
        describe: impl Fn(&T) -> Value + Clone + Send + 'static,
    ) -> Answer {
        if !self.query.sort.is_empty() {
            let (column, describe) = (self.query.sort.clone(), describe.clone());
            // The shard's clients are served on this thread.
            let sorted = tokio::task::spawn_blocking(move || {
                sort(items, |item| field(&describe(item), &column).clone())
            });
            items = sorted.await.map_err(|_| Fault::unavailable("the shard is stopping"))?;
        }
        self.cut(&mut items)?;
        if items.len() <= ITEMS_PER_CHUNK {
            let items: Vec<_> =
                items.iter().map(|item| self.query.project(describe(item))).collect();
            return super::ok(self.wrap(items));
        }
        let chunks =
            stream::iter(items).chunks(ITEMS_PER_CHUNK).enumerate().then(move |(index, chunk)| {
                let texts: Vec<_> = chunk
                    .iter()
                    .map(|item| self.query.project(describe(item)).to_string())
                    .collect();
                // The place among the listings is kept for as long as this is.
                let _ = &self;
                async move {
                    tokio::task::yield_now().await;
                    format!("{}{}", if index == 0 { '[' } else { ',' }, texts.join(","))
                }
            });
        let body = chunks.chain(stream::iter(iter::once("]".to_owned()))).map(Ok::<_, Infallible>);
        Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(body)).into_response())
    }

    fn wrap(&self, items: Vec<Value>) -> Value {
        let Some(page) = self.query.page else { return items.into() };
        let (total, filtered) = self.counts;
        json!({
            "total_count": total,
            "filtered_count": filtered,
            "item_count": items.len(),
            "page": page,
            "page_size": self.page_size(),
            "page_count": filtered.div_ceil(self.page_size()),
            "items": items,
        })
    }
}

fn field<'a>(item: &'a Value, column: &str) -> &'a Value {
    column.split('.').fold(item, |value, name| &value[name])
}

fn sort<T>(items: Vec<T>, key: impl Fn(&T) -> Value) -> Vec<T> {
    let mut keyed: Vec<_> = items.into_iter().map(|item| (key(&item), item)).collect();
    let number =
        |value: &Value| value.as_f64().or(value.as_bool().map(f64::from)).unwrap_or(f64::MIN);
    keyed.sort_by(|(a, _), (b, _)| {
        number(a).total_cmp(&number(b)).then_with(|| a.as_str().cmp(&b.as_str()))
    });
    keyed.into_iter().map(|(_, item)| item).collect()
}
