//! A table's rates as bars, in SVG.

use crate::{
    figure::Unit,
    table::{COLUMNS, Table, title},
};

const WIDTH: u32 = 720;
const BARS_START: f64 = 150.0;
const LONGEST_BAR: f64 = 470.0;
const LINE: u32 = 22;

/// Each row has its own linear scale.
pub fn draw(table: &Table) -> String {
    let (mut shapes, mut y) = (String::new(), LINE);
    for row in table.rows() {
        let figures = COLUMNS.into_iter().filter_map(|c| Some((c, table.get(row, c)?)));
        let bars: Vec<_> = figures.filter(|(_, figure)| figure.unit == Unit::PerSecond).collect();
        let Some(most) = bars.iter().map(|(_, f)| f.value).reduce(f64::max) else { continue };
        shapes += &format!("<text x='12' y='{y}' font-weight='bold'>{row}</text>\n");
        for (column, figure) in bars {
            y += LINE;
            let length = (LONGEST_BAR * figure.value / most).max(1.0);
            let colour = if column.is_none() { "#0b6bcb" } else { "#8c959f" };
            shapes += &format!(
                "<text x='12' y='{y}'>{}</text>\
                 <rect x='{BARS_START}' y='{}' width='{length:.0}' height='16' fill='{colour}'/>\
                 <text x='{:.0}' y='{y}'>{}</text>\n",
                title(column),
                y - 13,
                BARS_START + length + 6.0,
                figure.unit.show(figure.value),
            );
        }
        y += LINE * 3 / 2;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' \
         font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
         <title>Deliveries a second</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{shapes}</svg>\n",
        y - LINE
    )
}
