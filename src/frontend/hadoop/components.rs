//! Resolves options and properties to the commands and Java classes that a streaming job consists of.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::classes::JavaClass;
use super::options::{HadoopOptions, split_command};
use super::properties::{COMPARATOR, PARTITIONER, Properties, PropertyNames, REDUCES};
use crate::engine::spec::MAX_REDUCERS;
use crate::model::error::{Result, bail_usage};
use crate::process::CommandText;

/// The implementation of a mapper, combiner or reducer.
pub enum RoleImplementation {
    Command(CommandText),
    Class(JavaClass),
}

impl RoleImplementation {
    /// Parses the value of `-mapper`, `-combiner` or `-reducer`. The default is the identity class.
    fn from_option(options: &HadoopOptions, option: &str, allowed_classes: &[JavaClass]) -> Result<Self> {
        let Some(value) = options.get_one(option) else { return Ok(Self::Class(JavaClass::Identity)) };
        let name = value.to_string_lossy();
        if name == "aggregate" && option != "mapper" {
            return Ok(Self::Class(JavaClass::Aggregate));
        }
        if JavaClass::is_class_name(&name) && !Path::new(value).exists() {
            return JavaClass::from_name(&name, &format!("-{option}"), allowed_classes).map(Self::Class);
        }
        let mut words = split_command(value.as_bytes());
        // A program shipped with `-file` is in the working directory under its base name.
        if let Some(program) = words.first_mut()
            && options.get_all(&["file"]).any(|shipped_path| shipped_path == *program)
        {
            *program = Path::new(program).file_name().unwrap_or_default().to_owned();
        }
        Ok(Self::Command(CommandText::Words { text: value.to_owned(), words }))
    }

    pub fn is_class(&self, expected: JavaClass) -> bool {
        matches!(self, Self::Class(class) if *class == expected)
    }

    pub fn to_command(&self) -> Option<CommandText> {
        match self {
            Self::Command(command) => Some(command.clone()),
            Self::Class(_) => None,
        }
    }
}

/// The commands, classes and reducer count of a streaming job. The rest of the job spec depends on them.
pub struct JobComponents {
    pub mapper: RoleImplementation,
    pub combiner: RoleImplementation,
    pub reducer: RoleImplementation,
    pub reducer_count: usize,
    /// The class from `-inputformat`, or `StreamXmlRecordReader` from `-inputreader`.
    pub input_format: JavaClass,
    pub has_key_field_partitioner: bool,
    pub has_key_field_comparator: bool,
}

impl JobComponents {
    pub fn new(options: &HadoopOptions, properties: &Properties) -> Result<Self> {
        use JavaClass::*;
        let is_reducer_disabled = options.get_one("reducer") == Some("NONE".as_ref());
        let reducer_count = if is_reducer_disabled { 0 } else { get_reducer_count(properties, 1)? };
        let input_format = resolve_input_format(options)?;

        // A map-only job ignores `-combiner` and `-reducer`.
        let resolve_reduce_role = |option: &str, allowed_classes: &[JavaClass]| {
            if reducer_count == 0 {
                Ok(RoleImplementation::Class(Identity))
            } else {
                RoleImplementation::from_option(options, option, allowed_classes)
            }
        };
        let mapper = RoleImplementation::from_option(options, "mapper", &[Identity, FieldSelection])?;
        // Hadoop may run a combiner zero times, so a combiner class is accepted and never run.
        let combiner = resolve_reduce_role("combiner", &[Identity, FieldSelection, AggregateCombiner])?;
        let reducer = resolve_reduce_role("reducer", &[Identity, FieldSelection, Aggregate])?;

        let resolve_class = |property: PropertyNames, setting: &str, allowed_classes: &[JavaClass]| {
            properties.get_text(property).map(|name| JavaClass::from_name(&name, setting, allowed_classes)).transpose()
        };
        let partitioner = resolve_class(PARTITIONER, "-partitioner", &[KeyFieldBasedPartitioner, HashPartitioner])?;
        let comparator = resolve_class(COMPARATOR, COMPARATOR[0], &[KeyFieldBasedComparator, TextComparator])?;
        Ok(Self {
            mapper,
            combiner,
            reducer,
            reducer_count,
            input_format,
            has_key_field_partitioner: partitioner == Some(KeyFieldBasedPartitioner),
            has_key_field_comparator: comparator == Some(KeyFieldBasedComparator),
        })
    }
}

/// `-inputreader` takes precedence over `-inputformat`.
fn resolve_input_format(options: &HadoopOptions) -> Result<JavaClass> {
    use JavaClass::*;
    if let Some(reader) = options.get_text("inputreader") {
        let name = reader.split(',').next().unwrap_or_default();
        return JavaClass::from_name(name, "-inputreader", &[StreamXmlRecordReader]);
    }
    let Some(name) = options.get_text("inputformat") else { return Ok(TextInputFormat) };
    let allowed_classes = [TextInputFormat, KeyValueTextInputFormat, NLineInputFormat, CombineTextInputFormat];
    JavaClass::from_name(&name, "-inputformat", &allowed_classes)
}

/// Returns `mapreduce.job.reduces`, or `default` if it is unset. Fails if the count exceeds [`MAX_REDUCERS`].
pub fn get_reducer_count(properties: &Properties, default: usize) -> Result<usize> {
    let reducer_count = properties.get_number(REDUCES)?.unwrap_or(default);
    if reducer_count > MAX_REDUCERS {
        bail_usage!("-numReduceTasks ({}) is {reducer_count}, but the maximum is 100,000", REDUCES[0]);
    }
    Ok(reducer_count)
}
