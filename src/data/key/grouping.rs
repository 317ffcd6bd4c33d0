//! Checks whether a sort order keeps each group of records contiguous, and computes partition
//! boundaries that do not divide a group.

use serde::{Deserialize, Serialize};

use super::config::KeyConfig;
use super::spec::KeySpec;
use crate::model::error::{Result, bail_usage};

/// The key at which a total-order partition starts, as a prefix of a shuffle record.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PartitionBoundary {
    pub bytes: Vec<u8>,
    /// The length of the prefix of `bytes` that divides no group even if lines differ in their field
    /// count. For example, `a b` sorts between the line `a` and the line `a,1`.
    pub safe_length: usize,
}

impl KeySpec {
    /// Returns the last position that the spec selects, as (field, byte).
    fn end_position(&self) -> (usize, usize) {
        match self.end {
            None => (usize::MAX, usize::MAX),
            Some(end) if end.byte == 0 => (end.field, usize::MAX),
            Some(end) => (end.field, end.byte),
        }
    }

    /// Returns true if lines that are equal on `outer` are also equal on this spec.
    fn is_contained_in(&self, outer: &Self) -> bool {
        (outer.start.field, outer.start.byte) <= (self.start.field, self.start.byte)
            && self.end_position() <= outer.end_position()
    }

    /// Returns true if this spec compares text that starts with all of `group`, and so sorts by `group` first.
    fn starts_with(&self, group: &Self) -> bool {
        !self.numeric && self.start == group.start && group.end_position() <= self.end_position()
    }
}

impl KeyConfig {
    fn key_spec(&self) -> KeySpec {
        KeySpec::from_leading_fields(self.key_field_count)
    }

    /// Returns the number of leading fields that the key and the `--partition-by` group span.
    pub fn count_group_fields(&self) -> usize {
        self.partition_by.iter().filter_map(|spec| spec.end).map(|end| end.field).fold(self.key_field_count, usize::max)
    }

    /// Checks that the records of each key are contiguous and in one partition, as a combiner requires.
    /// `consumer` names the combiner or built-in reducer in the error message.
    pub fn check_combinable(&self, consumer: &str) -> Result<()> {
        if self.hadoop_key_separator.is_some() {
            return Ok(());
        }
        let key_spec = self.key_spec();
        let field_count = self.key_field_count;
        if !self.partition_by.iter().all(|spec| spec.is_contained_in(&key_spec)) {
            bail_usage!(
                "--partition-by selects fields outside the key (-k1,{field_count}), \
                 but the {consumer} requires all records of a key in one partition\n\
                 Add those fields to the key with --key-fields, or remove the {consumer}."
            );
        }
        if !self.are_keys_contiguous() {
            bail_usage!(
                "--sort-by does not order by the key first, \
                 but the {consumer} requires the records of a key to be contiguous\n\
                 Start it with -k1,{field_count}, set --key-fields, or remove the {consumer}."
            );
        }
        Ok(())
    }

    /// Returns a warning if the records of a key are not contiguous in the sort order, which a reducer may assume.
    pub fn get_grouping_warning(&self) -> Option<String> {
        if self.hadoop_key_separator.is_some() || self.are_keys_contiguous() {
            return None;
        }
        Some(format!(
            "--sort-by does not order by the key first, so the records of a key are not contiguous in the \
             reducer's input; to sort within each key, start it with -k1,{}",
            self.key_field_count
        ))
    }

    fn are_keys_contiguous(&self) -> bool {
        let key_spec = self.key_spec();
        let mut exact_specs: Vec<&KeySpec> = Vec::new();
        for spec in &self.sort_by {
            if !spec.numeric && !spec.fold_case && spec.start.byte == 1 && !spec.start.skip_blanks {
                exact_specs.push(spec);
            }
            if !spec.is_contained_in(&key_spec) {
                // This spec compares part of the value, so every key field must already be compared byte for byte.
                let is_compared_exactly = |field| {
                    exact_specs
                        .iter()
                        .any(|spec| spec.start.field <= field && (field, usize::MAX) <= spec.end_position())
                };
                return (1..=self.key_field_count).all(is_compared_exactly);
            }
        }
        // Ties are broken by the whole line, which starts with the key.
        true
    }

    /// Checks that the sort order starts with the `--partition-by` fields. Otherwise a key range
    /// cannot contain whole groups.
    pub fn check_total_order(&self) -> Result<()> {
        if !self.partition_by.is_empty() && self.compute_group_boundary(&self.partition_by, b"").is_none() {
            bail_usage!(
                "--total-order cannot keep the groups of --partition-by in one partition each, \
                 because records are not sorted by those fields first\n\
                 Start --sort-by with the same fields."
            );
        }
        Ok(())
    }

    /// Returns a boundary immediately before the key and the `--partition-by` group of `line`. If neither
    /// is contiguous in the sort order, the first `sort_by` spec defines the group.
    pub fn compute_partition_boundary(&self, line: &[u8]) -> PartitionBoundary {
        let key_boundary = self.compute_group_boundary(&[self.key_spec()], line);
        let group_boundary = self.compute_group_boundary(&self.partition_by, line);
        match (key_boundary, group_boundary) {
            // The shorter boundary is coarser, so it divides neither the key nor the group.
            (Some(key), Some(group)) => PartitionBoundary {
                safe_length: key.safe_length.min(group.safe_length),
                bytes: std::cmp::min_by_key(key.bytes, group.bytes, Vec::len),
            },
            (Some(boundary), None) | (None, Some(boundary)) => boundary,
            (None, None) => self.compute_group_boundary(&self.sort_by[..1], line).unwrap_or_default(),
        }
    }

    /// Returns the prefix of the normalized key of `line` that is common to all lines that equal it on
    /// `group_specs`, or `None` if the sort order does not start with those specs.
    fn compute_group_boundary(&self, group_specs: &[KeySpec], line: &[u8]) -> Option<PartitionBoundary> {
        let default_specs = [self.key_spec()];
        let sort_specs = if self.sort_by.is_empty() { &default_specs[..] } else { &self.sort_by };
        let shared_spec_count =
            sort_specs.iter().take_while(|spec| group_specs.iter().any(|outer| spec.is_contained_in(outer))).count();
        if shared_spec_count > 0 {
            let mut bytes = Vec::new();
            if self.is_line_order() {
                self.append_normalized_key(line, &mut bytes);
                if bytes.is_empty() {
                    bytes.extend(self.extract_key(line));
                }
            } else {
                for spec in &sort_specs[..shared_spec_count] {
                    spec.append_normalized_field(spec.extract_slice(line, &self.separator), &mut bytes);
                }
            }
            return Some(PartitionBoundary { safe_length: bytes.len(), bytes });
        }

        let first_spec = &sort_specs[0];
        let group_spec = group_specs.iter().find(|spec| first_spec.starts_with(spec))?;
        let group_text = group_spec.extract_slice(line, &self.separator);
        let normalize_prefix = |text: &[u8]| {
            if self.is_line_order() {
                return text.to_vec();
            }
            let mut normalized = Vec::new();
            first_spec.append_normalized_field(text, &mut normalized);
            // `text` is only a prefix of the sort field, so its terminator is removed.
            normalized.pop();
            normalized
        };
        let safe_text_length = group_text.iter().take_while(|&&byte| byte > self.separator.bytes()[0]).count();
        Some(PartitionBoundary {
            bytes: normalize_prefix(group_text),
            safe_length: normalize_prefix(&group_text[..safe_text_length]).len(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_key_config(key_field_count: usize, sort_by: &str, partition_by: &str) -> KeyConfig {
        let parse_specs = |text| KeySpec::parse_list(text).unwrap_or_default();
        KeyConfig {
            key_field_count,
            sort_by: parse_specs(sort_by),
            partition_by: parse_specs(partition_by),
            ..KeyConfig::default()
        }
    }

    #[test]
    fn combiner_requires_contiguous_keys_in_one_partition() {
        for (key_field_count, sort_by, partition_by, expected) in [
            (1, "", "", true),
            (1, "-k1,1 -k2,2nr", "-k1,1", true),
            (1, "-k1,1nr", "", true),
            (1, "-k1,2", "", true),
            (1, "-r", "-k1.1,1.2", true),
            (2, "-k2,2n", "-k1,1", true),
            (2, "-k2,2 -k1,1 -k3,3n", "", true),
            (1, "-k2,2n", "", false),
            (1, "-k1,1n -k2,2", "", false),
            (1, "-k1,1f -k2,2", "", false),
            (1, "-k1.1,1.3 -k2,2", "", false),
            (2, "-k1,1 -k3,3", "", false),
            (1, "", "-k2,2", false),
            (1, "", "-k1", false),
        ] {
            assert_eq!(
                create_key_config(key_field_count, sort_by, partition_by).check_combinable("").is_ok(),
                expected,
                "{key_field_count} {sort_by} / {partition_by}"
            );
        }
    }

    #[test]
    fn total_order_requires_sorting_by_partition_fields_first() {
        assert!(create_key_config(2, "", "-k1,1").check_total_order().is_ok());
        assert!(create_key_config(1, "-k2,2n -k1,1", "-k2,2").check_total_order().is_ok());
        assert!(create_key_config(2, "", "-k2,2").check_total_order().is_err());
        assert!(create_key_config(1, "-k2,2n", "-k1,1").check_total_order().is_err());
    }
}
