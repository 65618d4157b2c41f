//! `topicmesh recover`.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde::Serialize;
use topicmesh_admin::{
    AddressStatus, BeginRecovery, Client, GetStatus, RecoveryPlan, ShowRecovery, View,
};

use crate::admin::{
    caution::Caution,
    output::{Format, Progress, field, note, units},
    target::Target,
};

pub const EXAMPLES: &str = "\
An address halts when too many of its volumes are gone. If they can come back, wait for that, and
nothing is lost. This says what may be lost without them, asks, and waits until the address serves.

Examples:
  topicmesh recover prices -n trading --dry-run
  topicmesh recover --data-dir .topicmesh";

const POLL: Duration = Duration::from_millis(100);
/// The survivors first copy from each other what only some of them hold.
const DEADLINE: Duration = Duration::from_secs(10 * 60);

#[derive(clap::Args)]
#[group(id = "recover")]
pub struct Args {
    /// The same as --address
    #[arg(value_name = "ADDRESS", conflicts_with = "address")]
    name: Option<String>,
    #[command(flatten)]
    caution: Caution,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    plan: RecoveryPlan,
    dry_run: bool,
    /// The new one.
    view: Option<View>,
}

pub async fn run(args: Args, target: Target, format: Format) -> anyhow::Result<()> {
    let mut client = target.named(args.name).connect().await?;
    let plan = client.call(&ShowRecovery {}).await?.plan.context(
        "the address is not halted, so there is nothing to recover; \
         it halts some seconds after losing too many shards, and `topicmesh status` then says so",
    )?;
    // On standard error, so that whoever is asked sees it wherever the result goes.
    describe(&plan).lines().for_each(note);
    let mut view = None;
    if args.caution.agrees("Go on without what is missing?")? {
        client.call(&BeginRecovery { plan: plan.name.clone() }).await?;
        view = Some(await_service(&mut client, &plan.view).await?);
    }
    let report = Report { plan, dry_run: view.is_none(), view };
    Ok(format.print(&report, || match &report.view {
        Some(view) => {
            format!("Recovered. The address serves from {}.\n", units::shards(&view.members))
        }
        None => "Nothing was changed.\n".into(),
    })?)
}

fn describe(plan: &RecoveryPlan) -> String {
    [
        field("Halted in", &plan.view),
        field("Left", &units::shards(&plan.survivors)),
        field("Missing", &units::shards(&plan.missing)),
        field("At risk", &plan.loss),
    ]
    .concat()
}

pub async fn await_service(client: &mut Client, halted_view: &str) -> anyhow::Result<View> {
    let (_progress, started) = (Progress::waiting("Recovering"), Instant::now());
    loop {
        let status = client.call(&GetStatus {}).await.context("the recovery has begun")?;
        if let Some(view) = serving_view(&status).filter(|view| view.name != halted_view) {
            if view.members.len() < status.copies as usize {
                note(&format!(
                    "Confirms wait until the view has {} shards, as `copies` asks.",
                    status.copies
                ));
            }
            return Ok(view.clone());
        }
        ensure!(
            started.elapsed() < DEADLINE,
            "the recovery has begun, but the address does not serve yet: {}",
            status.problems.join("; ")
        );
        tokio::time::sleep(POLL).await;
    }
}

/// The view, if all of its members serve.
fn serving_view(status: &AddressStatus) -> Option<&View> {
    let serves = |member: &u32| {
        let shard = status.shards.iter().find(|shard| shard.ordinal == *member);
        shard.and_then(|shard| shard.report.as_ref()).is_some_and(|it| it.phase == "serving")
    };
    status.view.as_ref().filter(|view| view.members.iter().all(serves))
}
