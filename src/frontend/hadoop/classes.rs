//! The Hadoop Java classes that mrstream emulates.

use crate::model::error::{Result, bail_usage};
use crate::util::text;

/// A Hadoop class that mrstream has a built-in equivalent of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JavaClass {
    Identity,
    FieldSelection,
    Aggregate,
    /// Accepted but never run: `aggregate` needs no combiner, because the shuffle counts duplicate records.
    AggregateCombiner,
    HashPartitioner,
    KeyFieldBasedPartitioner,
    KeyFieldBasedComparator,
    TextComparator,
    TextInputFormat,
    KeyValueTextInputFormat,
    NLineInputFormat,
    CombineTextInputFormat,
    StreamXmlRecordReader,
    TextOutputFormat,
    NullOutputFormat,
    DefaultCodec,
    GzipCodec,
    BZip2Codec,
    ZStandardCodec,
}

/// The names of each class. A name that contains a dot is relative to [`PACKAGE_PREFIX`]; other names are used as is.
const CLASS_NAMES: &[(JavaClass, &[&str])] = &[
    (
        JavaClass::Identity,
        &["mapred.lib.IdentityMapper", "mapred.lib.IdentityReducer", "mapreduce.Mapper", "mapreduce.Reducer"],
    ),
    (
        JavaClass::FieldSelection,
        &[
            "mapred.lib.FieldSelectionMapReduce",
            "mapreduce.lib.fieldsel.FieldSelectionMapper",
            "mapreduce.lib.fieldsel.FieldSelectionReducer",
        ],
    ),
    (
        JavaClass::Aggregate,
        &["mapred.lib.aggregate.ValueAggregatorReducer", "mapreduce.lib.aggregate.ValueAggregatorReducer"],
    ),
    (
        JavaClass::AggregateCombiner,
        &["mapred.lib.aggregate.ValueAggregatorCombiner", "mapreduce.lib.aggregate.ValueAggregatorCombiner"],
    ),
    (JavaClass::HashPartitioner, &["mapred.lib.HashPartitioner", "mapreduce.lib.partition.HashPartitioner"]),
    (
        JavaClass::KeyFieldBasedPartitioner,
        &["mapred.lib.KeyFieldBasedPartitioner", "mapreduce.lib.partition.KeyFieldBasedPartitioner"],
    ),
    (
        JavaClass::KeyFieldBasedComparator,
        &["mapred.lib.KeyFieldBasedComparator", "mapreduce.lib.partition.KeyFieldBasedComparator"],
    ),
    (JavaClass::TextComparator, &["io.Text$Comparator"]),
    (JavaClass::TextInputFormat, &["mapred.TextInputFormat", "mapreduce.lib.input.TextInputFormat", "TextInputFormat"]),
    (
        JavaClass::KeyValueTextInputFormat,
        &["mapred.KeyValueTextInputFormat", "mapreduce.lib.input.KeyValueTextInputFormat", "KeyValueTextInputFormat"],
    ),
    (JavaClass::NLineInputFormat, &["mapred.lib.NLineInputFormat", "mapreduce.lib.input.NLineInputFormat"]),
    (
        JavaClass::CombineTextInputFormat,
        &["mapred.lib.CombineTextInputFormat", "mapreduce.lib.input.CombineTextInputFormat"],
    ),
    (
        JavaClass::StreamXmlRecordReader,
        &["streaming.StreamXmlRecordReader", "streaming.mapreduce.StreamXmlRecordReader", "StreamXmlRecordReader"],
    ),
    (
        JavaClass::TextOutputFormat,
        &["mapred.TextOutputFormat", "mapreduce.lib.output.TextOutputFormat", "TextOutputFormat"],
    ),
    (JavaClass::NullOutputFormat, &["mapred.lib.NullOutputFormat", "mapreduce.lib.output.NullOutputFormat"]),
    (JavaClass::DefaultCodec, &["io.compress.DefaultCodec", "io.compress.DeflateCodec"]),
    (JavaClass::GzipCodec, &["io.compress.GzipCodec"]),
    (JavaClass::BZip2Codec, &["io.compress.BZip2Codec"]),
    (JavaClass::ZStandardCodec, &["io.compress.ZStandardCodec"]),
];

const PACKAGE_PREFIX: &str = "org.apache.hadoop.";

impl JavaClass {
    /// Returns the class called `name`, which must be one of `allowed_classes`. `setting` is the option or property
    /// that `name` came from, for the error message.
    pub fn from_name(name: &str, setting: &str, allowed_classes: &[Self]) -> Result<Self> {
        if let Some(class) = Self::find_by_name(name)
            && allowed_classes.contains(&class)
        {
            return Ok(class);
        }
        let supported_names: String = CLASS_NAMES
            .iter()
            .filter(|(class, _)| allowed_classes.contains(class))
            .map(|(_, names)| format!("\n  {PACKAGE_PREFIX}{}", names[0]))
            .collect();
        bail_usage!(
            "{setting} names the Java class {}, which mrstream does not implement. The supported classes \
             are:{supported_names}",
            text::escape_bytes(name.as_bytes())
        )
    }

    fn find_by_name(name: &str) -> Option<Self> {
        let is_match = |known_name: &&str| {
            if known_name.contains('.') {
                name.strip_prefix(PACKAGE_PREFIX) == Some(known_name)
            } else {
                name == *known_name
            }
        };
        CLASS_NAMES.iter().find(|(_, names)| names.iter().any(is_match)).map(|(class, _)| *class)
    }

    pub fn is_supported(name: &str) -> bool {
        Self::find_by_name(name).is_some()
    }

    /// Returns whether `name` looks like a class instead of a command: a package, then a capitalized identifier of
    /// at least 3 bytes.
    pub fn is_class_name(name: &str) -> bool {
        let is_identifier = |segment: &str| {
            segment.starts_with(char::is_alphabetic)
                && segment.chars().all(|character| character.is_alphanumeric() || "_$".contains(character))
        };
        let Some((package, simple_name)) = name.rsplit_once('.') else { return false };
        package.split('.').all(is_identifier)
            && is_identifier(simple_name)
            && simple_name.starts_with(char::is_uppercase)
            && simple_name.len() > 2
    }
}
