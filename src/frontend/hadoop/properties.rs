//! A job's properties, from `-conf`, `-D` and `-jobconf`. Each can be set by its current or its deprecated name.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;

use bstr::{BString, ByteSlice};

use super::namespace::get_hadoop_user;
use super::{HadoopOptions, Namespace};
use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::process::Environment;
use crate::util::text;

/// The canonical name of a property, followed by its deprecated names.
pub type PropertyNames = &'static [&'static str];

/// Defines a constant for each property, and `SUPPORTED_PROPERTIES`.
macro_rules! define_properties {
    ($($constant:ident = $($name:literal)|+;)*) => {
        $(pub const $constant: PropertyNames = &[$($name),+];)*
        /// The properties that affect a job's result.
        pub const SUPPORTED_PROPERTIES: &[PropertyNames] = &[$($constant),*];
    };
}

define_properties! {
    REDUCES = "mapreduce.job.reduces" | "mapred.reduce.tasks";
    MAPS = "mapreduce.job.maps" | "mapred.map.tasks";
    OUTPUT_SEPARATOR = "mapreduce.output.textoutputformat.separator" | "mapred.textoutputformat.separator";
    KEY_SEPARATOR = "mapreduce.map.output.key.field.separator" | "map.output.key.field.separator";
    PARTITIONER = "mapred.partitioner.class" | "mapreduce.job.partitioner.class";
    PARTITIONER_OPTIONS = "mapreduce.partition.keypartitioner.options" | "mapred.text.key.partitioner.options";
    PARTITION_FIELDS = "num.key.fields.for.partition";
    COMPARATOR = "mapreduce.job.output.key.comparator.class" | "mapred.output.key.comparator.class";
    COMPARATOR_OPTIONS = "mapreduce.partition.keycomparator.options" | "mapred.text.key.comparator.options";
    RECURSIVE = "mapreduce.input.fileinputformat.input.dir.recursive" | "mapred.input.dir.recursive";
    IGNORE_SUBDIRECTORIES = "mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs";
    MIN_SPLIT_SIZE = "mapreduce.input.fileinputformat.split.minsize" | "mapred.min.split.size";
    MAX_SPLIT_SIZE = "mapreduce.input.fileinputformat.split.maxsize" | "mapred.max.split.size";
    LINES_PER_MAP = "mapreduce.input.lineinputformat.linespermap" | "mapred.line.input.format.linespermap";
    KEY_VALUE_SEPARATOR = "mapreduce.input.keyvaluelinerecordreader.key.value.separator" | "key.value.separator.in.input.line";
    RECORD_DELIMITER = "textinputformat.record.delimiter";
    READER_BEGIN = "stream.recordreader.begin";
    READER_END = "stream.recordreader.end";
    READER_SLOW_MATCH = "stream.recordreader.slowmatch";
    COMPRESS = "mapreduce.output.fileoutputformat.compress" | "mapred.output.compress";
    CODEC = "mapreduce.output.fileoutputformat.compress.codec" | "mapred.output.compression.codec";
    MARK_SUCCESS = "mapreduce.fileoutputcommitter.marksuccessfuljobs";
    SELECT_SEPARATOR = "mapreduce.fieldsel.data.field.separator" | "mapred.data.field.separator";
    SELECT_MAP = "mapreduce.fieldsel.map.output.key.value.fields.spec" | "map.output.key.value.fields.spec";
    SELECT_REDUCE = "mapreduce.fieldsel.reduce.output.key.value.fields.spec" | "reduce.output.key.value.fields.spec";
    MAP_ATTEMPTS = "mapreduce.map.maxattempts" | "mapred.map.max.attempts";
    REDUCE_ATTEMPTS = "mapreduce.reduce.maxattempts" | "mapred.reduce.max.attempts";
    TIMEOUT = "mapreduce.task.timeout" | "mapred.task.timeout";
    EXIT_IS_FAILURE = "stream.non.zero.exit.is.failure";
    REPORTER_PREFIX = "stream.stderr.reporter.prefix";
    IGNORE_KEY = "stream.map.input.ignoreKey";
    MAP_INPUT = "stream.map.input";
    MAP_OUTPUT = "stream.map.output";
    REDUCE_INPUT = "stream.reduce.input";
    REDUCE_OUTPUT = "stream.reduce.output";
    MAP_INPUT_SEPARATOR = "stream.map.input.field.separator";
    MAP_OUTPUT_SEPARATOR = "stream.map.output.field.separator";
    REDUCE_INPUT_SEPARATOR = "stream.reduce.input.field.separator";
    REDUCE_OUTPUT_SEPARATOR = "stream.reduce.output.field.separator";
    MAP_KEY_FIELDS = "stream.num.map.output.key.fields";
    REDUCE_KEY_FIELDS = "stream.num.reduce.output.key.fields";
}

pub const JOB_NAME: PropertyNames = &["mapreduce.job.name", "mapred.job.name"];
pub const MAX_LINE_LENGTH: PropertyNames =
    &["mapreduce.input.linerecordreader.line.maxlength", "mapred.linerecordreader.maxlength"];

/// Properties that have no effect in mrstream. Unknown properties are also accepted; a property is listed here if it
/// has a deprecated name, or would otherwise be reported as a misspelling.
pub const IGNORED_PROPERTIES: &[PropertyNames] = &[
    JOB_NAME,
    MAX_LINE_LENGTH,
    &["mapreduce.task.io.sort.mb", "io.sort.mb"],
    &["mapreduce.task.io.sort.factor", "io.sort.factor"],
    &["mapreduce.map.output.compress", "mapred.compress.map.output"],
    &["mapreduce.map.output.compress.codec", "mapred.map.output.compression.codec"],
    &["mapreduce.map.output.key.class", "mapred.mapoutput.key.class"],
    &["mapreduce.map.output.value.class", "mapred.mapoutput.value.class"],
    &["mapreduce.output.fileoutputformat.compress.type", "mapred.output.compression.type"],
    &["mapreduce.job.queuename", "mapred.job.queue.name"],
    &["mapreduce.job.priority", "mapred.job.priority"],
    &["mapreduce.map.speculative", "mapred.map.tasks.speculative.execution"],
    &["mapreduce.reduce.speculative", "mapred.reduce.tasks.speculative.execution"],
    &["mapreduce.job.tags"],
    &["mapreduce.job.jar", "mapred.jar"],
    &["mapreduce.am.max-attempts"],
];

/// Hadoop's limit on the number of `${name}` substitutions in one value, including nested ones.
const MAX_EXPANSIONS: usize = 20;

/// Returns all names of the property called `name`, or `None` if it is unknown.
fn find_property_names(name: &str) -> Option<PropertyNames> {
    SUPPORTED_PROPERTIES.iter().chain(IGNORED_PROPERTIES).copied().find(|names| names.contains(&name))
}

fn get_canonical_name(name: &str) -> &str {
    find_property_names(name).map_or(name, |names| names[0])
}

/// A job's property values, keyed by canonical name.
#[derive(Debug, Default)]
pub struct Properties(BTreeMap<String, BString>);

impl Properties {
    /// Collects the properties and expands their `${name}` references. Options such as `-numReduceTasks` override
    /// `-D` and `-jobconf`, which override configuration files.
    pub fn from_options(options: &HadoopOptions, namespace: &Namespace) -> Result<Self> {
        let mut properties = Self::default();
        properties.set(JOB_NAME[0], b"streamjob");
        for uri in options.get_all(&["conf", "additionalconfspec"]) {
            properties.load_configuration_file(&namespace.resolve_local_uri(uri.as_bytes())?)?;
        }
        for assignment in options.get_all(&["D", "jobconf"]).map(OsStr::as_bytes) {
            let Some((name, value)) = assignment.split_once_str("=") else {
                bail_usage!("the property {} has no value; write -D NAME=VALUE", text::escape_bytes(assignment));
            };
            properties.set(name.to_str_lossy().trim(), value);
        }
        for (option, option_properties) in [
            ("numReduceTasks", &[REDUCES][..]),
            ("partitioner", &[PARTITIONER]),
            ("io", &[MAP_INPUT, MAP_OUTPUT, REDUCE_INPUT, REDUCE_OUTPUT]),
        ] {
            let Some(value) = options.get_one(option) else { continue };
            for property in option_properties {
                properties.set(property[0], value.as_bytes());
            }
        }
        // The value of `-inputreader` is `CLASS,name=value,...`.
        for assignment in options.get_one("inputreader").unwrap_or_default().as_bytes().split_str(",").skip(1) {
            let (name, value) = assignment.split_once_str("=").unwrap_or((assignment, b""));
            properties.set(&format!("stream.recordreader.{}", name.to_str_lossy()), value);
        }

        let mut expanded_values = BTreeMap::new();
        for (name, value) in properties.iter() {
            expanded_values.insert(name.to_owned(), properties.expand_references(name, value)?);
        }
        Ok(Self(expanded_values))
    }

    fn set(&mut self, name: &str, value: &[u8]) {
        self.0.insert(get_canonical_name(name).to_owned(), value.into());
    }

    fn load_configuration_file(&mut self, path: &Path) -> Result<()> {
        let xml = std::fs::read_to_string(path).with_path_context("read", path).map_err(Error::into_usage)?;
        let document = match roxmltree::Document::parse(&xml) {
            Ok(document) => document,
            Err(error) => bail_usage!("{} is not valid XML: {error}", text::format_path(path)),
        };
        if !document.root_element().has_tag_name("configuration") {
            bail_usage!(
                "{} is not a Hadoop configuration file: its root element is not <configuration>",
                text::format_path(path)
            );
        }
        for property in document.descendants().filter(|node| node.has_tag_name("property")) {
            if let Some(name) = get_xml_field(property, "name")
                && let Some(value) = get_xml_field(property, "value")
            {
                self.set(name.trim(), value.as_bytes());
            }
        }
        Ok(())
    }

    /// Substitutes the `${name}` references in `value`, the value of `property_name`. Undefined references remain.
    fn expand_references(&self, property_name: &str, value: &[u8]) -> Result<BString> {
        let mut value = value.to_vec();
        for _ in 0..=MAX_EXPANSIONS {
            let Some((range, replacement)) = self.find_defined_reference(&value) else { return Ok(value.into()) };
            value.splice(range, replacement);
        }
        bail_usage!(
            "the property {} refers to itself, or requires more than {MAX_EXPANSIONS} substitutions",
            text::escape_bytes(property_name.as_bytes())
        )
    }

    /// Returns the byte range and the replacement of the first `${name}` in `value` whose name is defined.
    fn find_defined_reference(&self, value: &[u8]) -> Option<(RangeInclusive<usize>, Vec<u8>)> {
        value.find_iter("${").find_map(|start| {
            let end = start + value[start..].find_byte(b'}')?;
            let name = value[start + 2..end].to_str().ok()?;
            let replacement = match name.strip_prefix("env.") {
                Some(variable) => std::env::var_os(variable)?.into_encoded_bytes(),
                None if name == "user.name" => get_hadoop_user().into_bytes(),
                None => self.0.get(get_canonical_name(name))?.to_vec(),
            };
            Some((start..=end, replacement))
        })
    }

    /// Iterates over the names and values, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_slice()))
    }

    pub fn contains(&self, property: PropertyNames) -> bool {
        self.0.contains_key(property[0])
    }

    pub fn get(&self, property: PropertyNames) -> Option<&[u8]> {
        self.0.get(property[0]).map(|value| value.as_slice())
    }

    /// Returns the trimmed value, or `None` if it is unset or blank.
    pub fn get_text(&self, property: PropertyNames) -> Option<String> {
        self.get(property).map(|value| value.to_str_lossy().trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// Parses the value as the unsigned integer type `N`. Returns `None` if it is unset or blank.
    pub fn get_number<N: FromStr>(&self, property: PropertyNames) -> Result<Option<N>> {
        let Some(value) = self.get_text(property) else { return Ok(None) };
        let Ok(number) = value.parse() else {
            bail_usage!("{} must be a non-negative integer, not {}", property[0], text::escape_bytes(value.as_bytes()));
        };
        Ok(Some(number))
    }

    /// Parses the value as `true` or `false`, ignoring case. Returns `default` if it is unset or blank.
    pub fn get_bool(&self, property: PropertyNames, default: bool) -> Result<bool> {
        let Some(value) = self.get_text(property) else { return Ok(default) };
        let Ok(parsed_value) = value.to_lowercase().parse() else {
            bail_usage!("{} must be true or false, not {}", property[0], text::escape_bytes(value.as_bytes()));
        };
        Ok(parsed_value)
    }

    /// Returns a variable for every name of every property, with each non-alphanumeric character replaced by `_`.
    pub fn to_environment(&self) -> Environment {
        let mut environment = Environment::default();
        for (name, value) in self.iter().filter(|(name, _)| !name.is_empty()) {
            for alias in find_property_names(name).unwrap_or(&[name]) {
                let variable = alias.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
                environment.set(variable, OsStr::from_bytes(value));
            }
        }
        environment
    }
}

/// Returns the text of the child element `name` of `property`, or else the value of its attribute `name`.
fn get_xml_field(property: roxmltree::Node, name: &str) -> Option<String> {
    match property.children().find(|child| child.has_tag_name(name)) {
        Some(element) => {
            Some(element.children().filter(|node| node.is_text()).filter_map(|node| node.text()).collect())
        }
        None => property.attribute(name).map(str::to_owned),
    }
}
