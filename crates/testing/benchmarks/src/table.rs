//! A group's figures, as Markdown.

use std::fmt;

use topicmesh_load::QueueType;

use crate::figure::{Figure, median, rounded};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rival {
    JetStream,
    RabbitMq(QueueType),
}

impl Rival {
    pub const QUORUM: Self = Self::RabbitMq(QueueType::Quorum);
    pub const CLASSIC: Self = Self::RabbitMq(QueueType::Durable);
    pub const STREAM: Self = Self::RabbitMq(QueueType::Stream);
    pub const EXCLUSIVE: Self = Self::RabbitMq(QueueType::Exclusive);
}

/// `None` is topicmesh.
pub type Column = Option<Rival>;

pub const COLUMNS: [Column; 6] = [
    None,
    Some(Rival::JetStream),
    Some(Rival::QUORUM),
    Some(Rival::CLASSIC),
    Some(Rival::STREAM),
    Some(Rival::EXCLUSIVE),
];

pub fn title(column: Column) -> &'static str {
    match column {
        None => "topicmesh",
        Some(Rival::JetStream) => "JetStream",
        Some(Rival::QUORUM) => "RabbitMQ quorum",
        Some(Rival::CLASSIC) => "RabbitMQ classic",
        Some(Rival::STREAM) => "RabbitMQ stream",
        Some(Rival::EXCLUSIVE) => "RabbitMQ exclusive",
    }
}

#[derive(Default)]
pub struct Table {
    figures: Vec<(Column, Figure)>,
}

impl Table {
    pub fn add(&mut self, column: Column, figure: Figure) {
        self.figures.push((column, figure));
    }

    pub fn rows(&self) -> Vec<&str> {
        distinct(self.figures.iter().map(|(_, figure)| figure.label.as_str()))
    }

    /// The median, if the figure was measured more than once.
    pub fn get(&self, row: &str, column: Column) -> Option<&Figure> {
        let all = self.figures.iter().filter(|(c, figure)| *c == column && figure.label == row);
        all.clone().next().map(|_| &median(all, |(_, figure)| figure.value).1)
    }

    fn cell(&self, row: &str, column: Column) -> String {
        let Some(&Figure { value, unit, .. }) = self.get(row, column) else { return String::new() };
        let ours = column.and(self.get(row, None));
        let ratio = ours.map(|ours| format!(" ({}×)", rounded(unit.advantage(ours.value, value))));
        unit.show(value) + &ratio.unwrap_or_default()
    }

    fn detail(&self, row: &str, heading: &str) -> String {
        let mut details = self.get(row, None).into_iter().flat_map(|figure| &figure.details);
        details.find(|(name, _)| *name == heading).map(|(_, text)| text.clone()).unwrap_or_default()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut columns = COLUMNS.to_vec();
        columns.retain(|column| self.figures.iter().any(|(used, _)| used == column));
        let details = self.figures.iter().flat_map(|(_, figure)| &figure.details);
        let headings = distinct(details.map(|(heading, _)| *heading));

        let titles: Vec<_> = columns.iter().map(|&c| title(c)).chain(headings.clone()).collect();
        writeln!(f, "| | {} |\n|---|{}", titles.join(" | "), "--:|".repeat(titles.len()))?;
        for row in self.rows() {
            let cells = columns.iter().map(|&column| self.cell(row, column));
            let cells: Vec<_> = cells.chain(headings.iter().map(|h| self.detail(row, h))).collect();
            writeln!(f, "| {row} | {} |", cells.join(" | "))?;
        }
        Ok(())
    }
}

/// In order of first appearance.
fn distinct<'a>(items: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::BTreeSet::new();
    items.filter(|item| seen.insert(*item)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::figure::Unit;

    #[test]
    fn shows_medians_and_how_many_times_better_topicmesh_is() {
        let mut table = Table::default();
        for rate in [9e6, 123_456.0, 1e3] {
            table.add(None, Figure::new("rate", rate, Unit::PerSecond));
        }
        table.add(None, Figure::new("wait", 2.0, Unit::Milliseconds));
        table.add(Some(Rival::QUORUM), Figure::new("rate", 1e4, Unit::PerSecond));
        table.add(Some(Rival::QUORUM), Figure::new("wait", 1.0, Unit::Milliseconds));
        assert_eq!(
            table.to_string(),
            "| | topicmesh | RabbitMQ quorum |\n\
             |---|--:|--:|\n\
             | rate | 123,000/s | 10,000/s (12.3×) |\n\
             | wait | 2.00 ms | 1.00 ms (0.50×) |\n"
        );
    }
}
