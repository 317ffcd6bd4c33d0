//! Fills in a job spec from Hadoop Streaming's options and properties.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use bstr::ByteSlice;

use super::classes::JavaClass;
use super::components::JobComponents;
use super::properties::*;
use super::{HadoopOptions, Namespace, inputs, streams, warnings};
use crate::data::codec::Codec;
use crate::data::output::PartPolicy;
use crate::engine::spec::{JobSpec, ReducerCount};
use crate::engine::task::EmptyPartitionPolicy;
use crate::model::error::{Error, Result, bail_usage};
use crate::util::text;

const DEFAULT_MAX_ATTEMPTS: u32 = 4;
const DEFAULT_TIMEOUT_MILLISECONDS: u64 = 600_000;

/// Configures `spec`, which must hold the native defaults, as a Hadoop Streaming job. Returns the warnings to print.
pub fn configure_job(
    spec: &mut JobSpec,
    options: &HadoopOptions,
    properties: &Properties,
    namespace: &Namespace,
) -> Result<Vec<String>> {
    options.get_required("input")?;
    spec.output.path = Some(namespace.resolve_uri(options.get_required("output")?.as_bytes())?);
    let components = JobComponents::new(options, properties)?;
    spec.input.sources[0].mapper = components.mapper.to_command();
    spec.commands.combiner = components.combiner.to_command();
    spec.commands.reducer = components.reducer.to_command();
    spec.shuffle.reducers = ReducerCount::Exactly(components.reducer_count);
    configure_environment(spec, options, properties)?;
    streams::configure_streams(spec, properties, &components)?;
    inputs::configure_splits(spec, properties, components.input_format)?;
    configure_output(spec, options, properties)?;
    configure_failure_policy(spec, properties)?;

    let class_warnings = warnings::check_class_properties(properties)?;
    spec.input.sources[0].paths =
        inputs::find_input_files(options, properties, namespace).map_err(Error::into_invalid_path)?;

    let mut messages = warnings::check_property_spelling(properties);
    messages.extend(class_warnings);
    messages.extend(warnings::check_ineffective_settings(options, properties, &components));
    Ok(messages)
}

/// Exports the properties and the `-cmdenv` variables to the job's commands.
pub fn configure_environment(spec: &mut JobSpec, options: &HadoopOptions, properties: &Properties) -> Result<()> {
    spec.commands.property_variables = properties.to_environment();
    for assignment in options.get_all(&["cmdenv"]).map(OsStr::as_bytes) {
        let Some((name, value)) = assignment.split_once_str("=").filter(|(name, _)| !name.is_empty()) else {
            bail_usage!("-cmdenv requires NAME=VALUE, not {}", text::escape_bytes(assignment));
        };
        spec.commands.user_variables.set(OsStr::from_bytes(name), OsStr::from_bytes(value));
    }
    Ok(())
}

fn configure_output(spec: &mut JobSpec, options: &HadoopOptions, properties: &Properties) -> Result<()> {
    use JavaClass::{NullOutputFormat, TextOutputFormat};
    let output_format = match options.get_text("outputformat") {
        Some(name) => JavaClass::from_name(&name, "-outputformat", &[TextOutputFormat, NullOutputFormat])?,
        None => TextOutputFormat,
    };
    spec.output.part_policy = match output_format {
        NullOutputFormat => PartPolicy::None,
        _ if options.contains_any(&["lazyOutput"]) => PartPolicy::NotEmpty,
        _ => PartPolicy::All,
    };
    spec.shuffle.empty_partition_policy = EmptyPartitionPolicy::DiscardOutput;
    spec.output.has_side_files = true;
    spec.output.has_success_marker = properties.get_bool(MARK_SUCCESS, true)?;
    if properties.get_bool(COMPRESS, false)? {
        spec.output.codec = Some(resolve_output_codec(properties)?);
    }
    Ok(())
}

fn resolve_output_codec(properties: &Properties) -> Result<Codec> {
    use JavaClass::{BZip2Codec, DefaultCodec, GzipCodec, ZStandardCodec};
    let class = match properties.get_text(CODEC) {
        Some(name) => JavaClass::from_name(&name, CODEC[0], &[DefaultCodec, GzipCodec, BZip2Codec, ZStandardCodec])?,
        None => DefaultCodec,
    };
    Ok(match class {
        GzipCodec => Codec::Gzip,
        BZip2Codec => Codec::Bzip2,
        ZStandardCodec => Codec::Zstd,
        _ => Codec::Deflate,
    })
}

fn configure_failure_policy(spec: &mut JobSpec, properties: &Properties) -> Result<()> {
    let policy = &mut spec.failure_policy;
    policy.max_map_attempts = properties.get_number(MAP_ATTEMPTS)?.unwrap_or(DEFAULT_MAX_ATTEMPTS).max(1);
    policy.max_reduce_attempts = properties.get_number(REDUCE_ATTEMPTS)?.unwrap_or(DEFAULT_MAX_ATTEMPTS).max(1);
    policy.diagnose &= policy.max_map_attempts > 1 && policy.max_reduce_attempts > 1;
    let timeout = Duration::from_millis(properties.get_number(TIMEOUT)?.unwrap_or(DEFAULT_TIMEOUT_MILLISECONDS));
    policy.idle_timeout = (!timeout.is_zero()).then_some(timeout);
    if !properties.get_bool(EXIT_IS_FAILURE, true)? {
        spec.commands.allowed_exit_codes = (-64..=255).collect();
    }
    Ok(())
}
