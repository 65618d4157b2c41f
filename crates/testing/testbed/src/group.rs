use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process_group};

const LOG_LINES_SHOWN: usize = 200;

/// A process group that is killed when this is dropped, or when our own process dies.
pub struct Group {
    /// Leads the group, and kills it once its standard input is closed.
    watchdog: Child,
    members: Vec<Child>,
    log: PathBuf,
    show_log: bool,
}

impl Group {
    /// Members' output is appended to `log`. Its end is printed on drop, where the test harness
    /// shows it if the test failed.
    pub fn new(log: &Path) -> anyhow::Result<Self> {
        let watchdog = Command::new("sh")
            .args(["-c", "trap '' INT TERM; read -r line; kill -KILL 0"])
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()?;
        Ok(Self { watchdog, members: Vec::new(), log: log.to_owned(), show_log: true })
    }

    pub fn spawn(&mut self, command: &mut Command) -> anyhow::Result<&mut Child> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        command.process_group(self.watchdog.id() as i32);
        let spawned = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        let child = spawned.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        Ok(self.members.push_mut(child))
    }

    /// The member that was started last.
    pub fn latest(&mut self) -> &mut Child {
        self.members.last_mut().expect("something was started")
    }

    /// Kills one member, and waits until it has let go of its files and ports.
    pub fn kill(&mut self, pid: u32) -> anyhow::Result<()> {
        let member = self.members.iter_mut().rfind(|member| member.id() == pid);
        let member = member.context("no such member")?;
        Ok(member.kill().and_then(|()| member.wait()).map(drop)?)
    }

    /// Signals every member, as a terminal does.
    pub fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        Ok(kill_process_group(Pid::from_child(&self.watchdog), signal)?)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Whether to print the end of the log on drop.
    pub fn show_log(&mut self, show: bool) {
        self.show_log = show;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // These fail only for what has already ended.
        let _ = self.signal(Signal::KILL);
        for process in self.members.iter_mut().chain([&mut self.watchdog]) {
            let _ = process.wait();
        }
        if self.show_log {
            let log = self.log();
            let skipped = log.lines().count().saturating_sub(LOG_LINES_SHOWN);
            eprintln!("--- the end of {}", self.log.display());
            log.lines().skip(skipped).for_each(|line| eprintln!("{line}"));
        }
    }
}
