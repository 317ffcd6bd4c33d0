//! Hadoop's `FieldSelectionMapReduce`, which builds a new key and value from the fields of a record.

use std::ops::RangeInclusive;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::data::fields::Separator;
use crate::data::pair::Pair;

/// The fields of a record that form the output key and the output value.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FieldSelection {
    separator: Separator,
    key: FieldIndexList,
    value: FieldIndexList,
}

/// A list of field indexes, which start at 0.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct FieldIndexList {
    ranges: Vec<RangeInclusive<u16>>,
    /// The start of an open-ended range, such as `4-`. Its fields follow those of `ranges`.
    open_range_start: Option<u16>,
}

impl FieldIndexList {
    fn parse(text: &str) -> Option<Self> {
        let mut list = Self::default();
        for item in text.split(',').filter(|item| !item.is_empty()) {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let first = if first.is_empty() { 0 } else { first.parse().ok()? };
            if last.is_empty() {
                list.open_range_start = Some(first);
            } else {
                list.ranges.push(first..=last.parse().ok()?);
            }
        }
        Some(list)
    }

    /// Joins the listed elements of `fields` with `separator`. Returns `None` if the list has no index.
    fn join_fields(&self, fields: &[&[u8]], separator: &[u8]) -> Option<Vec<u8>> {
        if self.open_range_start.is_none() && self.ranges.iter().all(RangeInclusive::is_empty) {
            return None;
        }
        let indexes = self.ranges.iter().cloned().flatten();
        let range_fields = indexes.map(|index| fields.get(usize::from(index)).copied().unwrap_or_default());
        let open_range_fields =
            self.open_range_start.and_then(|start| fields.get(usize::from(start)..)).unwrap_or_default();
        Some(bstr::join(separator, range_fields.chain(open_range_fields.iter().copied())))
    }
}

impl FieldSelection {
    /// Parses `spec`, which has the form `KEYFIELDS:VALUEFIELDS`, such as `3,1-2:0,4-`.
    pub fn parse(spec: &str, separator: Separator) -> Option<Self> {
        let (key, value) = spec.split_once(':').unwrap_or((spec, ""));
        Some(Self { separator, key: FieldIndexList::parse(key)?, value: FieldIndexList::parse(value)? })
    }

    pub fn join_pair(&self, Pair { key, value }: Pair) -> Vec<u8> {
        [&*key.to_text(), self.separator.bytes(), &value.to_text()].concat()
    }

    /// Returns the output key and value for `record`. Each is `None` if its list selects no field.
    pub fn select_fields(&self, record: &[u8]) -> (Option<Vec<u8>>, Option<Vec<u8>>) {
        let separator = self.separator.bytes();
        let mut fields: Vec<_> = record.split_str(separator).collect();
        // Java's `String.split` drops trailing empty fields.
        while fields.last().is_some_and(|field| field.is_empty()) {
            fields.pop();
        }
        (self.key.join_fields(&fields, separator), self.value.join_fields(&fields, separator))
    }
}
