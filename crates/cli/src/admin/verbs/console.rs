//! `topicmesh console`.

use std::{env, net::Ipv4Addr, process::Stdio};

use anyhow::Context;
use tokio::{io::copy_bidirectional, net::TcpListener, process::Command};
use topicmesh_admin::{Client, Connector, LogIn, VHOST_PARAMETER};
use topicmesh_net::shutdown_signal;

use crate::admin::{
    output::{Format, note},
    target::Target,
};

pub const EXAMPLES: &str = "\
The link logs you in once, within a minute. $BROWSER names the browser to use.

Examples:
  topicmesh console prices -n trading
  topicmesh console --port 8080 --no-open";

#[derive(clap::Args)]
#[group(id = "console")]
pub struct Args {
    /// The same as --address
    #[arg(value_name = "ADDRESS", conflicts_with = "address")]
    name: Option<String>,
    /// Forward this port of 127.0.0.1 to the console [default: any, if one is needed]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the link
    #[arg(long)]
    no_open: bool,
}

pub async fn run(args: Args, target: Target, format: Format) -> anyhow::Result<()> {
    let target = target.named(args.name);
    let (mut client, url) = target.locate().await?;
    if let (Some(url), None) = (url, args.port) {
        return present(&mut client, &url, format, !args.no_open).await;
    }
    let port = args.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener =
        listener.with_context(|| format!("cannot use port {port}; try another --port"))?;
    let interrupted = shutdown_signal()?;
    let url = format!("http://{}", listener.local_addr()?);
    present(&mut client, &url, format, !args.no_open).await?;
    note("Forwarding until Ctrl-C.");
    tokio::select! {
        result = forward(listener, client, &target) => result,
        () = interrupted => Ok(()),
    }
}

async fn present(client: &mut Client, url: &str, format: Format, open: bool) -> anyhow::Result<()> {
    let ticket = client.call(&LogIn { ticket: true }).await?.token;
    // A fragment is not sent to servers, so the ticket stays out of their logs.
    let query = client
        .vhost
        .as_ref()
        .map(|name| serde_urlencoded::to_string([(VHOST_PARAMETER, name)]))
        .transpose()?;
    let query = query.map(|query| format!("?{query}")).unwrap_or_default();
    let link = format!("{url}/{query}#ticket={ticket}");
    format.print(&serde_json::json!({"url": link}), || format!("{link}\n"))?;
    if open {
        let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
        let mut browser = Command::new(env::var_os("BROWSER").unwrap_or_else(|| opener.into()));
        browser.arg(&link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        if browser.spawn().is_err() {
            note("Found no browser to start, so open the link yourself.");
        }
    }
    Ok(())
}

/// Carries the browser's connections to the shard, and to another once that one is gone.
async fn forward(listener: TcpListener, client: Client, target: &Target) -> anyhow::Result<()> {
    let mut connector: Connector = client.connector();
    loop {
        let (mut browser, _) = listener.accept().await?;
        match connector().await {
            Ok(mut shard) => {
                tokio::spawn(async move { copy_bidirectional(&mut browser, &mut shard).await });
            }
            // The page asks again in a moment.
            Err(_) => match target.connect().await {
                Ok(client) => connector = client.connector(),
                Err(error) => note(&format!("{error:#}")),
            },
        }
    }
}
