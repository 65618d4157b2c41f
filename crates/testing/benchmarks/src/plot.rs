//! Latency against load, in SVG, with both axes logarithmic.

use crate::{
    figure::grouped,
    table::{COLUMNS, Table, title},
};

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 380.0;
const LEFT: f64 = 70.0;
const RIGHT: f64 = WIDTH - 30.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = HEIGHT - 50.0;
const LOADS: [f64; 2] = [1e3, 2e5];
const MILLISECONDS: [f64; 2] = [0.1, 1e3];
const COLOURS: [&str; 3] = ["#0b6bcb", "#bc4c00", "#6e7781"];

/// Draws the figures that name their load.
pub fn draw(table: &Table) -> String {
    let x = |load| scale(load, LOADS, [LEFT, RIGHT]);
    let y = |ms| scale(ms, MILLISECONDS, [BOTTOM, TOP]);
    let mut shapes = String::new();
    for ms in [0.1, 1.0, 10.0, 100.0, 1000.0] {
        shapes += &format!(
            "<path d='M{LEFT} {0:.0}H{RIGHT}' stroke='#d0d7de'/>\
             <text x='{1}' y='{0:.0}' dy='4' text-anchor='end'>{ms} ms</text>\n",
            y(ms),
            LEFT - 8.0,
        );
    }
    for load in [1000, 2000, 10_000, 25_000, 50_000, 100_000, 200_000] {
        let (x, y, text) = (x(load as f64), BOTTOM + 18.0, grouped(load));
        shapes += &format!("<text x='{x:.0}' y='{y}' text-anchor='middle'>{text}</text>\n");
    }
    for (index, (column, colour)) in COLUMNS.into_iter().zip(COLOURS).enumerate() {
        let figures = table.rows().into_iter().filter_map(|row| table.get(row, column));
        let mut line = String::new();
        for (x, y) in figures.filter_map(|it| Some((x(it.load?), y(it.value)))) {
            shapes += &format!("<circle cx='{x:.0}' cy='{y:.0}' r='4' fill='{colour}'/>\n");
            line += &format!("{x:.0},{y:.0} ");
        }
        shapes += &format!(
            "<polyline points='{line}' fill='none' stroke='{colour}' stroke-width='2'/>\
             <text x='{}' y='22' fill='{colour}' font-weight='bold'>{}</text>\n",
            LEFT + 130.0 * index as f64,
            title(column),
        );
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{HEIGHT}' \
         font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
         <title>The 99th percentile of latency, against messages a second</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{shapes}\
         <text x='{}' y='{}' text-anchor='middle'>messages a second</text>\n</svg>\n",
        (LEFT + RIGHT) / 2.0,
        HEIGHT - 10.0,
    )
}

/// What is off the scale is drawn at its edge.
fn scale(value: f64, [low, high]: [f64; 2], [from, to]: [f64; 2]) -> f64 {
    from + (to - from) * (value.clamp(low, high) / low).log(high / low)
}
