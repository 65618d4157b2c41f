//! What every verb needs of its process: a runtime, standard output, and enough open files.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Runs on the calling thread alone: nothing here gains from work stealing, and each idle worker
/// thread would cost memory in every pod.
pub fn block_on(task: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(task);
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Prints to standard output, which unlike `print!` a reader such as `head` may close.
pub fn print(text: &str) -> io::Result<()> {
    match io::Write::write_all(&mut io::stdout(), text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// The usual soft limit of 1,024 is too few connections.
pub fn raise_open_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is refused, the limit shows where it is hit, as "too many open files".
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
