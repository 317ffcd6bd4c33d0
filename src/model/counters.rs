//! Hadoop's counters: signed totals by group and name. Some are built in, and the user's commands create the others.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::error::{Error, Result};

/// The maximum number of distinct counters that a job's commands may create.
pub const MAX_USER_COUNTERS: usize = 10_000;

/// A built-in counter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counter {
    pub group: &'static str,
    pub name: &'static str,
}

const FRAMEWORK_GROUP: &str = "Map-Reduce Framework";
const JOB_GROUP: &str = "Job Counters";
const INPUT_GROUP: &str = "File Input Format Counters";
const OUTPUT_GROUP: &str = "File Output Format Counters";
/// The group of the counters that have no equivalent in Hadoop.
const MRSTREAM_GROUP: &str = "mrstream";

/// Defines a constant for each counter, and `BUILTIN_COUNTERS`, which lists them all.
macro_rules! define_builtin_counters {
    ($($constant:ident = $group:ident, $name:literal;)*) => {
        $(pub const $constant: Counter = Counter { group: $group, name: $name };)*
        const BUILTIN_COUNTERS: &[Counter] = &[$($constant),*];
    };
}

define_builtin_counters! {
    MAP_INPUT_RECORDS = FRAMEWORK_GROUP, "Map input records";
    MAP_OUTPUT_RECORDS = FRAMEWORK_GROUP, "Map output records";
    MAP_OUTPUT_BYTES = FRAMEWORK_GROUP, "Map output bytes";
    COMBINE_INPUT_RECORDS = FRAMEWORK_GROUP, "Combine input records";
    COMBINE_OUTPUT_RECORDS = FRAMEWORK_GROUP, "Combine output records";
    REDUCE_INPUT_GROUPS = FRAMEWORK_GROUP, "Reduce input groups";
    REDUCE_INPUT_RECORDS = FRAMEWORK_GROUP, "Reduce input records";
    REDUCE_OUTPUT_RECORDS = FRAMEWORK_GROUP, "Reduce output records";
    REDUCE_SHUFFLE_BYTES = FRAMEWORK_GROUP, "Reduce shuffle bytes";
    SPILLED_RECORDS = FRAMEWORK_GROUP, "Spilled Records";
    BYTES_READ = INPUT_GROUP, "Bytes Read";
    BYTES_WRITTEN = OUTPUT_GROUP, "Bytes Written";
    LAUNCHED_MAPS = JOB_GROUP, "Launched map tasks";
    LAUNCHED_REDUCES = JOB_GROUP, "Launched reduce tasks";
    FAILED_MAPS = JOB_GROUP, "Failed map tasks";
    FAILED_REDUCES = JOB_GROUP, "Failed reduce tasks";
    SPILLS = MRSTREAM_GROUP, "Spills";
    MERGE_PASSES = MRSTREAM_GROUP, "Merge passes";
    REUSED_MAPS = MRSTREAM_GROUP, "Reused map tasks";
    REUSED_REDUCES = MRSTREAM_GROUP, "Reused reduce tasks";
    REJECTED_RECORDS = MRSTREAM_GROUP, "Rejected records";
    MALFORMED_REPORTS = MRSTREAM_GROUP, "Malformed counter reports";
}

fn is_builtin(group: &str, name: &str) -> bool {
    BUILTIN_COUNTERS.iter().any(|counter| counter.group == group && counter.name == name)
}

/// The values of a set of counters, by group and then by name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Counters(BTreeMap<String, BTreeMap<String, i64>>);

impl Counters {
    /// Returns every built-in counter with the value 0, so that a report always contains all of them.
    pub fn with_builtins() -> Self {
        let mut counters = Self::default();
        for &counter in BUILTIN_COUNTERS {
            counters.add(counter, 0);
        }
        counters
    }

    pub fn add(&mut self, counter: Counter, amount: u64) {
        self.add_by_name(counter.group, counter.name, amount as i64);
    }

    /// Adds `amount` to a counter, and returns whether this call created the counter.
    pub fn add_by_name(&mut self, group: &str, name: &str, amount: i64) -> bool {
        // A command may increment a counter for every record, so updating an existing counter must not allocate.
        if let Some(total) = self.0.get_mut(group).and_then(|names| names.get_mut(name)) {
            *total = total.saturating_add(amount);
            return false;
        }
        self.0.entry(group.to_owned()).or_default().insert(name.to_owned(), amount);
        true
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.get_by_name(counter.group, counter.name).map_or(0, |total| total.max(0) as u64)
    }

    pub fn get_by_name(&self, group: &str, name: &str) -> Option<i64> {
        self.0.get(group)?.get(name).copied()
    }

    pub fn merge(&mut self, other: &Self) {
        for (group, name, amount) in other.iter() {
            self.add_by_name(group, name, amount);
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        for (group, name, amount) in other.iter() {
            self.add_by_name(group, name, amount.saturating_neg());
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, i64)> {
        self.0
            .iter()
            .flat_map(|(group, names)| names.iter().map(move |(name, &total)| (group.as_str(), name.as_str(), total)))
    }

    /// Iterates over the counters that the user's commands created.
    pub fn iter_user_counters(&self) -> impl Iterator<Item = (&str, &str, i64)> {
        self.iter().filter(|&(group, name, _)| !is_builtin(group, name))
    }

    /// Applies `rename` to the group and the name of each user counter. Counters whose new names are equal are summed.
    pub fn rename_user_counters(&mut self, rename: impl Fn(&str) -> String) {
        for (group, name, amount) in std::mem::take(self).iter() {
            if is_builtin(group, name) {
                self.add_by_name(group, name, amount);
            } else {
                self.add_by_name(&rename(group), &rename(name), amount);
            }
        }
    }

    /// Fails if there are more than [`MAX_USER_COUNTERS`] user counters.
    pub fn check_limit(&self) -> Result<()> {
        // The total is cheap to compute, and is an upper bound on the number of user counters.
        let total_count: usize = self.0.values().map(BTreeMap::len).sum();
        if total_count > MAX_USER_COUNTERS && self.iter_user_counters().count() > MAX_USER_COUNTERS {
            return Err(Error::Fatal(format!(
                "the job's commands exceeded the limit of {} distinct counters\n\
                 To count values from the data, print them as keys and sum them in the reducer.",
                indicatif::HumanCount(MAX_USER_COUNTERS as u64)
            )));
        }
        Ok(())
    }
}
