//! `make bench`: runs each case on topicmesh and then on its rivals, and prints Markdown tables.

mod cases;
mod chart;
mod figure;
mod jetstream;
mod machine;
mod plot;
mod subject;
mod table;

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, ensure};
use cases::{Case, GROUPS};
use clap::Parser;
use jetstream::JetStream;
use machine::Machine;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use subject::{Server, Subject};
use table::{Rival, Table};
use topicmesh_load::QueueType;
use topicmesh_testbed::{RabbitMq, Setup};

/// Measures the topicmesh binary beside this one, with its data under TMPDIR.
#[derive(Parser)]
struct Args {
    /// Groups or cases to run [default: all]
    names: Vec<String>,
    /// List the groups and their cases
    #[arg(long)]
    list: bool,
    /// One short run of each, at a hundredth of the size: shows that it works, not how fast
    #[arg(long)]
    quick: bool,
    /// Leave out RabbitMQ and JetStream
    #[arg(long)]
    alone: bool,
    /// Replace the tables of whole groups in this page, and the charts beside it
    #[arg(long, value_name = "PAGE", conflicts_with_all = ["quick", "alone"])]
    write: Option<PathBuf>,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if args.list {
        for (group, cases) in GROUPS {
            let names: Vec<_> = cases.iter().map(|case| case.name).collect();
            println!("{group}: {}", names.join(" "));
        }
        return Ok(());
    }
    let chosen = cases::choose(&args.names)?;
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let machine = Machine::measure(args.quick)?;
    publish(args.write.as_deref(), "machine", &machine.to_string())?;
    let mut rivals = chosen.iter().flat_map(|(_, cases)| cases).flat_map(|case| case.rivals);
    if !args.alone && rivals.any(|&rival| rival == Rival::JetStream) {
        publish(args.write.as_deref(), "jetstream", &format!("`{}`\n", JetStream::version()?))?;
    }
    let mut session = Session { args: &args, machine: &machine, failed: Vec::new() };
    for (group, cases) in chosen {
        let (started, failed) = (Instant::now(), session.failed.len());
        let table = session.run_group(&cases);
        eprintln!("{group} took {:.0?}", started.elapsed());
        let is_whole = args.names.is_empty() || args.names.iter().any(|name| name == group);
        let page = args.write.as_deref().filter(|_| is_whole && failed == session.failed.len());
        publish(page, group, &table.to_string())?;
        let (name, drawing) = match group {
            "throughput" => ("performance.svg", chart::draw(&table)),
            "latency" => ("latency.svg", plot::draw(&table)),
            _ => continue,
        };
        let file = page.map_or(env::temp_dir().join(name), |page| page.with_file_name(name));
        fs::write(&file, drawing)?;
        eprintln!("drew {}", file.display());
    }
    ensure!(session.failed.is_empty(), "these failed: {}", session.failed.join(", "));
    Ok(())
}

/// Prints a section, and puts it between its markers in the page.
fn publish(page: Option<&Path>, name: &str, text: &str) -> anyhow::Result<()> {
    println!("\n### {name}\n\n{text}");
    let Some(page) = page else { return Ok(()) };
    let old = fs::read_to_string(page).with_context(|| page.display().to_string())?;
    let (open, close) = (format!("<!-- {name} -->\n"), "<!-- end -->");
    let parts = old.split_once(&open).and_then(|(a, rest)| Some((a, rest.split_once(close)?.1)));
    let (before, after) = parts.with_context(|| format!("{} lacks {open}", page.display()))?;
    Ok(fs::write(page, format!("{before}{open}{text}{close}{after}"))?)
}

struct Session<'a> {
    args: &'a Args,
    machine: &'a Machine,
    failed: Vec<String>,
}

impl Session<'_> {
    /// Only one system runs at a time.
    fn run_group(&mut self, cases: &[&Case]) -> Table {
        let mut table = Table::default();
        for case in cases {
            for _ in 0..if self.args.quick { 1 } else { case.starts } {
                self.run(case, None, &mut None, &mut table);
            }
        }
        let rivalled = cases.iter().filter(|_| !self.args.alone);
        let mut runs: Vec<_> =
            rivalled.flat_map(|case| case.rivals.iter().map(move |&rival| (case, rival))).collect();
        let server_for = |&(case, rival): &(&&Case, Rival)| (rival == Rival::JetStream, case.nodes);
        runs.sort_by_key(server_for);
        for runs in runs.chunk_by(|a, b| server_for(a) == server_for(b)) {
            // Kept from case to case, since it takes long to start.
            let mut server = None;
            for &(case, rival) in runs {
                self.run(case, Some(rival), &mut server, &mut table);
            }
        }
        table
    }

    /// A failure costs its own figures only, and the server, whose log is then shown.
    fn run(
        &mut self,
        case: &Case,
        rival: Option<Rival>,
        server: &mut Option<Server>,
        table: &mut Table,
    ) {
        let (started, name) = (Instant::now(), format!("{} on {}", case.name, table::title(rival)));
        let mut measure = || {
            let server = match server {
                Some(server) => server,
                None => server.insert(start(case, rival)?),
            };
            let queue_type = match rival {
                Some(Rival::RabbitMq(queue_type)) => queue_type,
                _ => QueueType::Durable,
            };
            let (machine, quick) = (self.machine, self.args.quick);
            let figures = (case.measure)(&mut Subject { server, queue_type, machine, quick });
            server.group().show_log(figures.is_err());
            figures
        };
        match measure() {
            Ok(figures) => {
                let values: Vec<_> = figures.iter().map(|f| f.unit.show(f.value)).collect();
                eprintln!("{name}: {} (took {:.0?})", values.join("; "), started.elapsed());
                figures.into_iter().for_each(|figure| table.add(rival, figure));
            }
            Err(error) => {
                *server = None;
                eprintln!("{name} FAILED: {error:#}");
                self.failed.push(name);
            }
        }
    }
}

fn start(case: &Case, rival: Option<Rival>) -> anyhow::Result<Server> {
    match rival {
        Some(Rival::JetStream) => return JetStream::start(case.nodes).map(Server::JetStream),
        Some(Rival::RabbitMq(_)) => return RabbitMq::clustered(case.nodes).map(Server::RabbitMq),
        None => {}
    }
    let mut setup = Setup::new(env::current_exe()?.with_file_name("topicmesh"), case.nodes);
    if let Some((field, json)) = case.setting {
        setup.spec[field] = json.parse()?;
    }
    Setup { tls: case.tls, slow_disk: case.slow_disk, restart: false, ..setup }
        .start()
        .map(Server::Topicmesh)
}
