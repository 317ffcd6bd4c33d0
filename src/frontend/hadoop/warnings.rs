//! Warnings about settings that Hadoop would ignore silently.

use super::HadoopOptions;
use super::classes::JavaClass;
use super::components::JobComponents;
use super::properties::*;
use crate::model::error::{Result, bail_usage};
use crate::util::suggest::find_closest_name;
use crate::util::text;

/// The properties in which a Java job names its classes. A streaming job sets classes through options instead.
const CLASS_PROPERTIES: &[&str] = &[
    "mapred.mapper.class",
    "mapred.combiner.class",
    "mapred.reducer.class",
    "mapred.input.format.class",
    "mapred.output.format.class",
    "mapred.output.value.groupfn.class",
    "mapreduce.job.map.class",
    "mapreduce.job.combine.class",
    "mapreduce.job.reduce.class",
    "mapreduce.job.inputformat.class",
    "mapreduce.job.outputformat.class",
    "mapreduce.job.output.group.comparator.class",
];

const ENVIRONMENT_PROPERTIES: &[&str] = &["mapreduce.map.env", "mapreduce.reduce.env", "mapred.child.env"];

const IGNORED_OPTIONS: &[&str] = &["libjars", "mapdebug", "reducedebug", "background"];

/// Returns a warning for each of [`CLASS_PROPERTIES`] that is set. Fails if a property names an unsupported class.
pub fn check_class_properties(properties: &Properties) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for (name, class_name) in properties.iter().filter(|(name, _)| CLASS_PROPERTIES.contains(name)) {
        if !JavaClass::is_supported(String::from_utf8_lossy(class_name).trim()) {
            bail_usage!(
                "{name} names the Java class {}, which mrstream does not implement",
                text::escape_bytes(class_name)
            );
        }
        warnings
            .push(format!("{name} has no effect; a streaming job names its classes with options such as -inputformat"));
    }
    Ok(warnings)
}

/// Returns a warning for each unknown property whose name is similar to a known property name.
pub fn check_property_spelling(properties: &Properties) -> Vec<String> {
    let known_names = SUPPORTED_PROPERTIES.iter().chain(IGNORED_PROPERTIES).flat_map(|names| names.iter().copied());
    let mut warnings = Vec::new();
    for (name, _) in properties.iter() {
        if !known_names.clone().any(|known_name| known_name == name)
            && let Some(suggestion) = find_closest_name(name, known_names.clone())
        {
            let name = text::escape_bytes(name.as_bytes());
            warnings.push(format!("the property {name} has no effect; did you mean {suggestion}?"));
        }
    }
    warnings
}

/// Returns a warning for each option or property that is set but does not affect this job.
pub fn check_ineffective_settings(
    options: &HadoopOptions,
    properties: &Properties,
    components: &JobComponents,
) -> Vec<String> {
    let mut warnings = check_prerequisites(properties, components);
    if components.has_key_field_partitioner
        && properties.contains(PARTITIONER_OPTIONS)
        && properties.contains(PARTITION_FIELDS)
    {
        warnings
            .push(format!("{} has no effect, because {} overrides it", PARTITIONER_OPTIONS[0], PARTITION_FIELDS[0]));
    }
    if properties.contains(MAX_LINE_LENGTH) {
        warnings.push(format!("{} has no effect: long lines are kept, not dropped", MAX_LINE_LENGTH[0]));
    }
    for (name, _) in properties.iter() {
        if ENVIRONMENT_PROPERTIES.contains(&name) {
            warnings.push(format!("{name} has no effect; did you mean -cmdenv?"));
        }
    }
    for option in ["reducer", "combiner"] {
        if components.reducer_count == 0 && options.get_one(option).is_some_and(|value| value != "NONE") {
            warnings.push(format!("-{option} has no effect with 0 reducers"));
        }
    }
    for option in IGNORED_OPTIONS {
        if options.contains_any(&[option]) {
            warnings.push(format!("-{option} has no effect in mrstream"));
        }
    }
    warnings
}

/// Returns a warning for each property that is set without the setting that enables it.
fn check_prerequisites(properties: &Properties, components: &JobComponents) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut check_property = |property: PropertyNames, is_enabled: bool, prerequisite: &str| {
        if !is_enabled && properties.contains(property) {
            warnings.push(format!("{} has no effect by itself; did you mean to add {prerequisite}?", property[0]));
        }
    };
    for property in [PARTITIONER_OPTIONS, PARTITION_FIELDS] {
        check_property(
            property,
            components.has_key_field_partitioner,
            "-partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner",
        );
    }
    check_property(
        COMPARATOR_OPTIONS,
        components.has_key_field_comparator,
        "-D mapreduce.job.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator",
    );
    check_property(
        KEY_SEPARATOR,
        components.has_key_field_partitioner || components.has_key_field_comparator,
        "stream.map.output.field.separator, or a KeyFieldBased class",
    );
    check_property(
        LINES_PER_MAP,
        components.input_format == JavaClass::NLineInputFormat,
        "-inputformat org.apache.hadoop.mapred.lib.NLineInputFormat",
    );
    check_property(
        KEY_VALUE_SEPARATOR,
        components.input_format == JavaClass::KeyValueTextInputFormat,
        "-inputformat KeyValueTextInputFormat",
    );
    check_property(CODEC, properties.contains(COMPRESS), "-D mapreduce.output.fileoutputformat.compress=true");
    check_property(
        SELECT_MAP,
        components.mapper.is_class(JavaClass::FieldSelection),
        "-mapper org.apache.hadoop.mapred.lib.FieldSelectionMapReduce",
    );
    check_property(
        SELECT_REDUCE,
        components.reducer.is_class(JavaClass::FieldSelection),
        "-reducer org.apache.hadoop.mapred.lib.FieldSelectionMapReduce",
    );
    warnings
}
