//! What an import tells the person who runs it.

use std::fmt;

use topicmesh_resources::ROOT_VHOST;

#[derive(Default)]
pub struct Report {
    counts: Vec<String>,
    left_out: Vec<String>,
    different: Vec<String>,
}

/// As in `queue "orders" in "shop"`.
pub fn named(kind: &str, name: &str, vhost: &str) -> String {
    match vhost {
        ROOT_VHOST => format!("{kind} {name:?}"),
        _ => format!("{kind} {name:?} in {vhost:?}"),
    }
}

impl Report {
    pub fn count(&mut self, what: &str, count: usize) {
        self.counts.push(format!("{what}: {count}"));
    }

    pub fn left_out(&mut self, what: String, why: &str) {
        self.left_out.push(line(what, why));
    }

    pub fn differs(&mut self, what: String, how: &str) {
        self.different.push(line(what, how));
    }
}

/// A reason may quote names from the file.
fn line(what: String, why: &str) -> String {
    crate::admin::safe::line(&(what + ": " + why))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Carried over: {}.", self.counts.join(", "))?;
        for (heading, lines) in [("Left out", &self.left_out), ("Different here", &self.different)]
        {
            if !lines.is_empty() {
                writeln!(f, "\n{heading}:")?;
            }
            lines.iter().try_for_each(|line| writeln!(f, "  - {line}"))?;
        }
        writeln!(
            f,
            "\nNothing is applied yet. Run the manifests with `kubectl apply --server-side -f \
             FILE`, or"
        )?;
        writeln!(
            f,
            "`topicmesh up FILE`. Keep the file secret: it holds whatever hashes of passwords \
             there were."
        )
    }
}
