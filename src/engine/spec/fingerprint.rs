//! Derives the settings' part of a checkpoint's cache key from the job spec.

use serde_json::Value;

use super::job_spec::{JobSpec, ReducerCount};
use crate::model::id::Phase;
use crate::util::digest::Digest;

/// Returns a digest of the settings that can affect the output of the tasks of `phase`.
///
/// A setting at its default is omitted, so adding one in a later release invalidates no checkpoint.
/// Changing a default's meaning therefore needs a new checkpoint format version.
pub fn compute_settings_digest(spec: &JobSpec, phase: Phase, reducer_count: usize) -> Digest {
    let defaults = JobSpec::default();
    let mut spec = spec.clone();
    spec.shuffle.reducers = ReducerCount::Exactly(reducer_count);
    if phase == Phase::Map && reducer_count > 0 {
        // These settings apply after the shuffle, so changing them does not invalidate map tasks.
        spec.commands.reducer = None;
        spec.commands.streams.before_reduce = None;
        spec.commands.streams.builtin_reducer = None;
        spec.commands.streams.after_reduce = None;
        spec.output = defaults.output.clone();
    }
    let to_json = |spec: &JobSpec| serde_json::to_value(spec).expect("a job spec is serializable as JSON");
    let mut settings = to_json(&spec);
    remove_defaults(&mut settings, &to_json(&defaults));
    Digest::from_value(&(phase, settings))
}

/// Removes the fields of `value` that equal the same fields of `default`. Array elements are compared with the first
/// element of the default array.
fn remove_defaults(value: &mut Value, default: &Value) {
    match (value, default) {
        (Value::Object(fields), Value::Object(default_fields)) => {
            fields.retain(|name, field| default_fields.get(name) != Some(field));
            for (name, field) in fields {
                remove_defaults(field, default_fields.get(name).unwrap_or(&Value::Null));
            }
        }
        (Value::Array(elements), Value::Array(default_elements)) if let Some(first) = default_elements.first() => {
            for element in elements {
                remove_defaults(element, first);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::process::CommandText;

    #[test]
    fn new_setting_at_its_default_leaves_the_key_unchanged() {
        let mut before = json!({"sources": [{"mapper": "a"}, {"mapper": null}]});
        remove_defaults(&mut before, &json!({"sources": [{"mapper": null}]}));
        let mut after = json!({"new": 1, "sources": [{"mapper": "a", "new": 2}, {"mapper": null, "new": 2}]});
        remove_defaults(&mut after, &json!({"new": 1, "sources": [{"mapper": null, "new": 2}]}));
        assert_eq!(before, after);
    }

    #[test]
    fn reducer_changes_only_the_reduce_key_and_resources_change_neither() {
        let compute_digests =
            |spec: &JobSpec| [Phase::Map, Phase::Reduce].map(|phase| compute_settings_digest(spec, phase, 1));
        let mut spec = JobSpec::default();
        let original = compute_digests(&spec);
        spec.resources.memory = Some(1);
        assert_eq!(compute_digests(&spec), original);
        spec.commands.reducer = Some(CommandText::Line("cat".into()));
        assert_eq!(compute_digests(&spec)[0], original[0]);
        assert_ne!(compute_digests(&spec)[1], original[1]);
        spec.shuffle.keys.key_field_count = 2;
        assert_ne!(compute_digests(&spec)[0], original[0]);
    }
}
