//! Latency against load, from a publisher on one shard to a subscriber on another.

use topicmesh_load::Workload;

use super::{Case, Figures};
use crate::{
    figure::{Figure, Unit, grouped, median, rounded},
    subject::{Subject, p99},
    table::Rival,
};

pub const CASES: &[Case] = &[
    Case::new("curve", 3, curve).beside(&[Rival::JetStream, Rival::QUORUM]),
    Case { slow_disk: true, ..Case::new("slow-curve", 3, slow_curve) },
];

const RATES: [u64; 7] = [1000, 2000, 10_000, 25_000, 50_000, 100_000, 200_000];
/// The rate at which processor time is compared.
const USUAL_RATE: u64 = 2000;

fn curve(subject: &mut Subject) -> Figures {
    let (mut figures, mut cores) = (Vec::new(), None);
    for point in measure(subject, "")? {
        if point.rate == Some(USUAL_RATE) {
            let label = format!("processor time at {} a second", grouped(USUAL_RATE));
            cores = Some(Figure::new(label, point.cores, Unit::Cores));
        }
        figures.push(Figure { load: point.rate.map(|rate| rate as f64), ..point.figure });
    }
    Ok(figures.into_iter().chain(cores).collect())
}

fn slow_curve(subject: &mut Subject) -> Figures {
    Ok(measure(subject, "slow disk, ")?.into_iter().map(|point| point.figure).collect())
}

struct Point {
    /// `None` for half of the peak rate.
    rate: Option<u64>,
    figure: Figure,
    cores: f64,
}

/// Leaves out the rates that the server cannot keep up with.
fn measure(subject: &Subject, prefix: &str) -> anyhow::Result<Vec<Point>> {
    let workload = subject.crossing_workload()?;
    let peak = subject.rate("", workload.clone())?.value;
    let steps = RATES.into_iter().filter(|&rate| (rate as f64) < peak).map(Some);
    let point = |step: Option<u64>| {
        let rate = step.map_or(peak / 2.0, |rate| rate as f64);
        let name = step.map_or("half of its own peak".into(), |it| grouped(it) + " a second");
        let steady = Workload { rate: Some(rate), ..workload.clone() };
        let runs = subject.steady_runs(&steady)?;
        let (report, cores) = median(runs, |(report, _)| report.delivery_latency.p99_ms);
        let details = vec![
            ("p50", Unit::Milliseconds.show(report.delivery_latency.p50_ms)),
            ("confirms' p99", Unit::Milliseconds.show(report.confirm_latency.p99_ms)),
            ("cores", rounded(cores)),
            ("rate", Unit::PerSecond.show(report.deliveries_per_second)),
        ];
        let figure = Figure { details, ..p99(&format!("{prefix}p99 at {name}"), &report) };
        Ok(Point { rate: step, figure, cores })
    };
    steps.chain([None]).map(point).collect()
}
