//! Lists of any length, printed as they come.

use std::{io, mem};

use comfy_table::{Table, presets::NOTHING};
use serde::Serialize;

use super::{Format, note, safe, write};

/// Columns are aligned over this many rows at a time.
const TABLE_ROWS: usize = 1000;

pub trait Row: Serialize {
    const COLUMNS: &[&str];

    fn cells(&self) -> Vec<String>;
}

/// A table, or one JSON or YAML array.
pub struct Listing {
    format: Format,
    columns: &'static [&'static str],
    waiting: Vec<Vec<String>>,
    count: usize,
    /// A first column, once the rows are of several virtual hosts.
    vhost: Option<String>,
}

impl Listing {
    pub fn new(format: Format) -> Self {
        Self { format, columns: &[], waiting: Vec::new(), count: 0, vhost: None }
    }

    /// The rows from here on are of this virtual host.
    pub fn enter(&mut self, vhost: &str) {
        self.vhost = Some(vhost.into());
    }

    pub fn push<T: Row>(&mut self, row: &T) -> io::Result<()> {
        if self.format != Format::Text {
            return self.push_described(row, String::new);
        }
        self.count += 1;
        self.columns = T::COLUMNS;
        self.waiting.push(self.vhost.iter().cloned().chain(row.cells()).collect());
        if self.waiting.len() == TABLE_ROWS { self.flush() } else { Ok(()) }
    }

    /// Adds an item that takes several lines as text. `text` must be safe to print.
    pub fn push_described(
        &mut self,
        item: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> io::Result<()> {
        self.count += 1;
        let first = self.count == 1;
        write(match self.format {
            Format::Text if first => text(),
            Format::Text => format!("\n{}", text()),
            Format::Json => {
                let lead = if first { '[' } else { ',' };
                format!("{lead}\n  {}", safe::json(&serde_json::to_string(item)?))
            }
            Format::Yaml => topicmesh_resources::to_yaml(&[item]),
        })
    }

    /// Tells a person `empty` if there was nothing.
    pub fn finish(mut self, empty: &str) -> io::Result<()> {
        match (self.format, self.count) {
            (Format::Text, 0) => note(empty),
            (Format::Text, _) => self.flush()?,
            (_, 0) => write("[]\n")?,
            (Format::Json, _) => write("\n]\n")?,
            (Format::Yaml, _) => {}
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let columns: Vec<_> =
            self.vhost.iter().map(|_| &"VHOST").chain(self.columns).copied().collect();
        let columns = (self.count <= TABLE_ROWS).then_some(&columns[..]);
        write(aligned(columns, mem::take(&mut self.waiting)))
    }
}

pub fn table<T: Row>(rows: &[T]) -> String {
    aligned(Some(T::COLUMNS), rows.iter().map(Row::cells))
}

fn aligned(columns: Option<&[&str]>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING);
    if let Some(columns) = columns {
        table.set_header(columns.to_vec());
    }
    for row in rows {
        table.add_row(row.iter().map(|cell| safe::value(if cell.is_empty() { "-" } else { cell })));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt() + "\n"
}
