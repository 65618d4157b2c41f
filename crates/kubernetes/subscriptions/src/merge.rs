//! One queue out of the several resources that may name it.

use topicmesh_proto::v1::Subscription;

/// Adds what another resource asks for. The flags and arguments stay those of the first.
pub fn merge(queue: &mut Subscription, other: &Subscription) {
    for binding in &other.bindings {
        if !queue.bindings.contains(binding) {
            queue.bindings.push(binding.clone());
        }
    }
    queue.applied.extend_from_slice(&other.applied);
    queue.applied.sort();
    queue.applied.dedup();
    queue.problems.extend_from_slice(&other.problems);
    queue.partial |= other.partial;
}

/// Why `other` cannot have its way, if the resource called `first_name` asks for something else.
pub fn conflict(first_name: &str, first: &Subscription, other: &Subscription) -> Option<String> {
    let agree = (first.durable, first.auto_delete, &first.arguments)
        == (other.durable, other.auto_delete, &other.arguments);
    (!agree && !first.partial && !other.partial).then(|| {
        format!(
            "{first_name} declares this queue with other flags or arguments, which are fixed while \
             the queue exists; match them, or name another queue"
        )
    })
}

/// An entry of [`Subscription::problems`].
pub fn not_in_force(resource: &str, why: &str) -> String {
    format!("DurableSubscription {resource} is not in force: {why}")
}
