//! `topicmesh publish`.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    mem,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    pin::pin,
    time::Duration,
};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use topicmesh_admin::{Client, Encoding, MAX_PAGE, NewMessage, Publish, Published};

use crate::admin::{
    output::{Format, Progress, note, units},
    target::Target,
};

pub const EXAMPLES: &str = "\
Messages are persistent, and the command ends once all are confirmed.

Examples:
  topicmesh publish fx.eur.usd 1.08 -H LVCacheKey=eur.usd
  topicmesh publish reports.daily --file report.pdf --content-type application/pdf
  seq 1000 | topicmesh publish numbers
  topicmesh publish billing 'to this queue alone' --exchange ''";

/// A batch is sent once its bodies come to this.
const BATCH_BYTES: usize = 256 << 10;
/// The highest `limits.maxMessageSize`.
const MAX_BODY_BYTES: u64 = 128 << 20;
const USUAL_WAIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[group(id = "publish")]
pub struct Args {
    /// The routing key
    key: String,
    /// One message for each [default: one for each line of standard input]
    #[arg(allow_negative_numbers = true)]
    body: Vec<OsString>,
    /// Publish this file as one message; - is standard input
    #[arg(short, long, conflicts_with = "body")]
    file: Option<PathBuf>,
    /// NAME=VALUE, where whole numbers, true and false keep their type; or NAME:=JSON
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, Value)>,
    /// As in application/json
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// The exchange [default: the address's own]
    #[arg(short, long)]
    exchange: Option<String>,
}

pub async fn run(args: Args, target: Target, format: Format) -> anyhow::Result<()> {
    let mut publisher = Publisher {
        client: target.connect().await?,
        args: &args,
        batch: Vec::new(),
        batch_bytes: 0,
        total: Published { confirmed: 0, unroutable: 0, rejected: 0 },
        progress: Progress::counting("Publishing"),
    };
    let result = publisher.publish_all().await;
    let total = publisher.total.clone();
    drop(publisher);
    let confirmed = units::count(total.confirmed, "message");
    match total.confirmed {
        0 => result?,
        _ => result.with_context(|| format!("stopped after {confirmed}"))?,
    }
    format.print(&total, || format!("Published {confirmed}.\n"))?;
    if total.unroutable > 0 && format == Format::Text {
        note(&format!("No subscription matched {}.", units::count(total.unroutable, "message")));
    }
    let rejected = units::count(total.rejected, "message");
    ensure!(total.rejected == 0, "a full queue refused {rejected}; see `topicmesh subs list`");
    Ok(())
}

struct Publisher<'a> {
    client: Client,
    args: &'a Args,
    batch: Vec<NewMessage>,
    batch_bytes: usize,
    total: Published,
    progress: Progress,
}

impl Publisher<'_> {
    async fn publish_all(&mut self) -> anyhow::Result<()> {
        let args = self.args;
        match &args.file {
            Some(path) => {
                let body = read(path).await;
                self.add(&body.with_context(|| format!("cannot read {}", path.display()))?).await?;
            }
            None if args.body.is_empty() => self.add_lines().await?,
            None => {
                for body in &args.body {
                    self.add(body.as_bytes()).await?;
                }
            }
        }
        self.send().await
    }

    async fn add_lines(&mut self) -> anyhow::Result<()> {
        if io::stdin().is_terminal() {
            note("Type one message a line, and Ctrl-D to end.");
        }
        let mut input = BufReader::with_capacity(BATCH_BYTES, tokio::io::stdin());
        let mut line = Vec::new();
        while (&mut input).take(MAX_BODY_BYTES + 1).read_until(b'\n', &mut line).await? > 0 {
            let body = line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n"));
            self.add(body.unwrap_or(&line)).await?;
            line.clear();
            // A slow source's lines must not wait for a batch to fill.
            if !input.buffer().contains(&b'\n') {
                self.send().await?;
            }
        }
        Ok(())
    }

    async fn add(&mut self, body: &[u8]) -> anyhow::Result<()> {
        let limit = units::bytes(MAX_BODY_BYTES);
        ensure!(body.len() as u64 <= MAX_BODY_BYTES, "no message may be over {limit}; split it");
        self.batch_bytes += body.len();
        self.batch.push(NewMessage {
            routing_key: self.args.key.clone(),
            headers: self.args.headers.iter().cloned().collect(),
            content_type: self.args.content_type.clone(),
            // As text, JSON's escapes could make a body six times as large, and so too large.
            body: BASE64_STANDARD.encode(body),
            encoding: Encoding::Base64,
        });
        if self.batch.len() == MAX_PAGE || self.batch_bytes >= BATCH_BYTES {
            self.send().await?;
        }
        Ok(())
    }

    async fn send(&mut self) -> anyhow::Result<()> {
        let messages = mem::take(&mut self.batch);
        let count = messages.len();
        self.batch_bytes = 0;
        if count > 0 {
            let request = Publish { exchange: self.args.exchange.clone(), messages };
            let Published { confirmed, unroutable, rejected } =
                explain_delay(self.client.call(&request)).await?;
            self.total.confirmed += confirmed;
            self.total.unroutable += unroutable;
            self.total.rejected += rejected;
            self.progress.advance(count);
        }
        Ok(())
    }
}

async fn explain_delay<T>(confirms: impl Future<Output = T>) -> T {
    let mut confirms = pin!(confirms);
    if let Ok(result) = tokio::time::timeout(USUAL_WAIT, &mut confirms).await {
        return result;
    }
    note("Still waiting for confirms; `topicmesh status` says what holds them up.");
    confirms.await
}

/// Reads no more than it takes to see that the file is too large.
async fn read(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn AsyncRead + Unpin> = match path.to_str() {
        Some("-") => Box::new(tokio::io::stdin()),
        _ => Box::new(tokio::fs::File::open(path).await?),
    };
    let mut body = Vec::new();
    source.take(MAX_BODY_BYTES + 1).read_to_end(&mut body).await?;
    Ok(body)
}

fn header(text: &str) -> anyhow::Result<(String, Value)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE or NAME:=JSON")?;
    ensure!(!matches!(name, "" | ":"), "the header needs a name before the =");
    if let Some(name) = name.strip_suffix(':') {
        return Ok((name.into(), serde_json::from_str(value).context("JSON must follow :=")?));
    }
    let typed = serde_json::from_str::<Value>(value).ok();
    let typed = typed.filter(|typed| typed.is_boolean() || typed.is_i64());
    Ok((name.into(), typed.unwrap_or_else(|| value.into())))
}
