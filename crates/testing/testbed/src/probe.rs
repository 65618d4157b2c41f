//! Looks at processes, directories and HTTP endpoints from outside. Needs Linux's `/proc`.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::{Pid, Signal, kill_process};
use topicmesh_admin::{AddressStatus, GetStatus, PREFIX, Route};

pub fn signal(pid: u32, signal: Signal) -> anyhow::Result<()> {
    Ok(kill_process(Pid::from_raw(pid as i32).context("no such process")?, signal)?)
}

/// A zombie counts as dead.
pub fn is_alive(pid: u32) -> bool {
    status_field(pid, "State:").is_ok_and(|state| state != "Z")
}

pub fn resident_bytes(pid: u32) -> anyhow::Result<u64> {
    Ok(status_field(pid, "VmRSS:")?.parse::<u64>()? * 1024)
}

/// What is resident and not backed by a file, such as the program's own.
pub fn anonymous_bytes(pid: u32) -> anyhow::Result<u64> {
    Ok(status_field(pid, "RssAnon:")?.parse::<u64>()? * 1024)
}

pub fn peak_resident_bytes(pid: u32) -> anyhow::Result<u64> {
    Ok(status_field(pid, "VmHWM:")?.parse::<u64>()? * 1024)
}

pub fn open_files(pid: u32) -> anyhow::Result<u64> {
    Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.count() as u64)
}

/// User and system time of all the process's threads.
pub fn cpu_time(pid: u32) -> anyhow::Result<Duration> {
    cpu_time_in(&format!("/proc/{pid}/stat"))
}

pub fn first_thread_cpu_time(pid: u32) -> anyhow::Result<Duration> {
    cpu_time_in(&format!("/proc/{pid}/task/{pid}/stat"))
}

fn cpu_time_in(file: &str) -> anyhow::Result<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string(file)?;
    let (_, after_name) = stat.rsplit_once(") ").context("unexpected /proc format")?;
    let ticks = after_name.split(' ').skip(11).take(2).map(str::parse::<u32>);
    Ok(TICK * ticks.sum::<Result<u32, _>>()?)
}

/// Every file under a directory, as far as it is still there when we get to it.
pub fn files(dir: &Path) -> Vec<(PathBuf, fs::Metadata)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => found.extend(files(&entry.path())),
            Ok(metadata) => found.push((entry.path(), metadata)),
            Err(_) => {}
        }
    }
    found.sort_by(|(a, _), (b, _)| a.cmp(b));
    found
}

/// The disk space that a directory takes, preallocated space included.
pub fn disk_bytes(dir: &Path) -> u64 {
    files(dir).iter().map(|(_, metadata)| metadata.blocks() * 512).sum()
}

/// A shard's log files, oldest first.
pub fn segments(dir: &Path) -> Vec<PathBuf> {
    let paths = files(dir).into_iter().map(|(path, _)| path);
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "log")).collect()
}

/// A segment's contents, without the zeros that were preallocated after them.
pub fn written_bytes(segment: &Path) -> anyhow::Result<Vec<u8>> {
    const ZEROS: [u8; 4096] = [0; 4096];
    let mut bytes = fs::read(segment)?;
    while bytes.ends_with(&ZEROS) {
        bytes.truncate(bytes.len() - ZEROS.len());
    }
    bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    Ok(bytes)
}

/// The body of an `http://host:port/path` that answers 200 to the user `guest`.
pub fn http_get(url: &str) -> anyhow::Result<String> {
    let parts = url.strip_prefix("http://").and_then(|rest| rest.split_once('/'));
    let (address, path) = parts.with_context(|| format!("cannot get {url}"))?;
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    let login = BASE64_STANDARD.encode("guest:guest");
    let headers = format!("Host: {address}\r\nAuthorization: Basic {login}\r\n");
    socket.write_all(format!("GET /{path} HTTP/1.0\r\n{headers}\r\n").as_bytes())?;
    let mut response = String::new();
    socket.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").context("not an HTTP response")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "{url} answered {head}\n{body}");
    Ok(body.to_owned())
}

/// What `topicmesh status` would show through the broker at `http`.
pub fn status(http: &str) -> anyhow::Result<AddressStatus> {
    Ok(serde_json::from_str(&http_get(&format!("{http}{PREFIX}{}", GetStatus::PATH))?)?)
}

/// The sum of the series that start with `series`, if the `/metrics` under `http` has any.
pub fn metric(http: &str, series: &str) -> Option<f64> {
    let page = http_get(&format!("{http}/metrics")).ok()?;
    let lines = page.lines().filter(|line| line.starts_with(series));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|a, b| a + b)
}

fn status_field(pid: u32, name: &str) -> anyhow::Result<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(value.with_context(|| format!("process {pid} has no {name}"))?.to_owned())
}
