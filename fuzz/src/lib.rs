//! The fuzz targets. Each panics if its input makes the code under test misbehave.

mod recovery;
mod snapshot;

pub use snapshot::sound_snapshot;

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 5] = [
    ("frames", topicmesh_amqp091::check_frames),
    ("frames10", topicmesh_amqp10::check_frames),
    ("selector", topicmesh_selector::fuzz),
    ("recovery", recovery::check),
    ("snapshot", snapshot::check),
];
