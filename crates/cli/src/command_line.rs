//! kubectl's habits: options before the verb, running as a plugin, examples in every `--help`, and
//! shell completions.

use std::{env, ffi::OsString, path::Path};

use clap::Command;
use clap_complete::Shell;

use crate::process;

pub const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(topicmesh completions bash)
  topicmesh completions fish > ~/.config/fish/completions/topicmesh.fish";

/// This process's arguments, with the verb moved in front of any options that came before it,
/// since options such as `-n` belong to some verbs only.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = env::args_os().collect();
    // kubectl runs a program of this name for `kubectl topicmesh`, and the usage should say that.
    if let Some(program) = arguments.first_mut()
        && Path::new(program).ends_with("kubectl-topicmesh")
    {
        *program = "kubectl topicmesh".into();
    }
    let mut verb = 1;
    while let Some(option) = arguments.get(verb).and_then(|argument| argument.to_str()) {
        verb += match option.as_bytes() {
            b"-h" | b"--help" | b"-V" | b"--version" | b"--" => return arguments,
            [b'-', b'-', ..] if !option.contains('=') => 2,
            [b'-', _] => 2,
            [b'-', ..] => 1,
            _ => break,
        };
    }
    if let Some(up_to_verb) = arguments.get_mut(1..=verb) {
        up_to_verb.rotate_right(1);
    }
    arguments
}

/// Gives each action, such as `dead-letters purge`, its own share of its verb's examples.
pub fn share_examples(verb: Command) -> Command {
    let examples = verb.get_after_help().map(ToString::to_string).unwrap_or_default();
    let start = format!("  topicmesh {} ", verb.get_name());
    verb.mut_subcommands(|action| {
        let start = format!("{start}{}", action.get_name());
        let own: Vec<_> = examples.lines().filter(|line| line.starts_with(&start)).collect();
        if own.is_empty() {
            return action;
        }
        action.after_help(format!("Examples:\n{}", own.join("\n")))
    })
}

pub fn print_completions(shell: Shell, mut command: Command) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "topicmesh", &mut script);
    Ok(process::print(&String::from_utf8_lossy(&script))?)
}
