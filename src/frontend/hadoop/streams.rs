//! Configures the record encodings from the input to the part files, and the comparison and partitioning of keys.
//!
//! With the default properties, the result equals the native configuration, except that a tab is appended to a line
//! without a tab.

use bstr::BString;

use super::classes::JavaClass;
use super::components::{JobComponents, RoleImplementation};
use super::properties::*;
use crate::data::builtin::{BuiltinReducer, FieldSelection};
use crate::data::fields::Separator;
use crate::data::format::{BomPolicy, HeaderMode, RecordBoundary};
use crate::data::key::{KeyConfig, KeySpec, PartitionHash, ShuffleRecordFormat};
use crate::data::pair::{BinaryFormat, RecordDecoder, RecordEncoder, Transcoder};
use crate::data::records::LineEndings;
use crate::engine::spec::JobSpec;
use crate::engine::task::{MapInputEncoding, PairExtraction, StreamConfig};
use crate::model::error::{Error, Result, bail_usage};
use crate::util::text;

impl Properties {
    /// Returns the separator bytes to write between a key and its value. The separator may be empty; the default is a
    /// tab.
    fn get_separator_bytes(&self, property: PropertyNames) -> BString {
        self.get(property).unwrap_or(b"\t").into()
    }

    /// Returns a separator at which to split lines. Fails if it is empty.
    fn get_separator(&self, property: PropertyNames) -> Result<Separator> {
        let bytes = self.get_separator_bytes(property);
        if bytes.is_empty() {
            bail_usage!("the separator {} must not be empty", property[0]);
        }
        Ok(Separator::new(bytes))
    }

    /// Returns the encoder for a command's stdin, as selected by the properties `encoding` and `separator`.
    fn get_encoder(&self, encoding: PropertyNames, separator: PropertyNames) -> Result<RecordEncoder> {
        Ok(match self.get_text(encoding).as_deref().unwrap_or("text").to_lowercase().as_str() {
            "text" => RecordEncoder::Text(self.get_separator_bytes(separator)),
            "keyonlytext" => RecordEncoder::KeyOnly,
            "rawbytes" => RecordEncoder::Binary(BinaryFormat::Raw),
            "typedbytes" => RecordEncoder::Binary(BinaryFormat::Typed),
            value => bail_usage!(
                "{} is {}, but must be text, keyonlytext, rawbytes or typedbytes",
                encoding[0],
                text::escape_bytes(value.as_bytes())
            ),
        })
    }

    /// Returns the decoder for a command's stdout, as selected by the three properties.
    fn get_decoder(
        &self,
        encoding: PropertyNames,
        separator: PropertyNames,
        key_field_count: PropertyNames,
    ) -> Result<RecordDecoder> {
        Ok(match self.get_encoder(encoding, separator)? {
            RecordEncoder::KeyOnly => RecordDecoder::Key,
            RecordEncoder::Binary(format) => RecordDecoder::Binary(format),
            _ => RecordDecoder::Fields {
                separator: self.get_separator(separator)?,
                key_field_count: self.get_number(key_field_count)?.unwrap_or(1_u16).max(1).into(),
            },
        })
    }

    fn get_key_specs(&self, property: PropertyNames) -> Result<Vec<KeySpec>> {
        let Some(value) = self.get_text(property) else { return Ok(Vec::new()) };
        KeySpec::parse_list(&value)
            .map_err(|message| Error::Usage(format!("{}: {}", property[0], text::escape_bytes(message.as_bytes()))))
    }

    fn get_field_selection(&self, property: PropertyNames) -> Result<FieldSelection> {
        let value = self.get_text(property).unwrap_or_else(|| "0-:".to_owned());
        let Some(selection) = FieldSelection::parse(&value, self.get_separator(SELECT_SEPARATOR)?) else {
            bail_usage!(
                "{} is {}, but must be KEY_FIELDS:VALUE_FIELDS, such as 3,1-2:0,4-",
                property[0],
                text::escape_bytes(value.as_bytes())
            );
        };
        Ok(selection)
    }
}

/// Sets the stream transcoders, the read options and the key configuration. The commands of `spec` must be set.
pub fn configure_streams(spec: &mut JobSpec, properties: &Properties, components: &JobComponents) -> Result<()> {
    let part_encoder = RecordEncoder::Part(properties.get_separator_bytes(OUTPUT_SEPARATOR));
    let map_decoder = properties.get_decoder(MAP_OUTPUT, MAP_OUTPUT_SEPARATOR, MAP_KEY_FIELDS)?;
    let reduce_encoder = properties.get_encoder(REDUCE_INPUT, REDUCE_INPUT_SEPARATOR)?;
    let reduce_decoder = properties.get_decoder(REDUCE_OUTPUT, REDUCE_OUTPUT_SEPARATOR, REDUCE_KEY_FIELDS)?;
    let combine_decoder =
        spec.commands.combiner.is_some().then(|| select_combine_decoder(&map_decoder, &reduce_decoder));

    // The shuffle stores a mapper command's records in their own format, unless a combiner emits another format.
    let has_single_format = spec.input.sources[0].mapper.is_some()
        && combine_decoder.as_ref().is_none_or(|decoder| *decoder == map_decoder);
    let shuffle_decoder =
        if has_single_format { map_decoder.clone() } else { RecordDecoder::Binary(BinaryFormat::Tagged) };
    let transcode_to_shuffle = |decoder: RecordDecoder| match shuffle_decoder {
        RecordDecoder::Binary(format) => Some(Transcoder { decoder, encoder: RecordEncoder::Binary(format) }),
        _ => None,
    };
    let transcode_from_shuffle =
        |encoder: &RecordEncoder| Some(Transcoder { decoder: shuffle_decoder.clone(), encoder: encoder.clone() });

    let has_offset_keys = components.mapper.is_class(JavaClass::Identity)
        && !matches!(components.input_format, JavaClass::KeyValueTextInputFormat | JavaClass::StreamXmlRecordReader);
    if has_offset_keys && !components.reducer.is_class(JavaClass::Identity) {
        bail_usage!(
            "without a -mapper command the keys are byte offsets, which Hadoop cannot pass to a reducer\n\
             Add -mapper cat to use the input lines as the map output."
        );
    }
    let is_map_only = components.reducer_count == 0;
    let map_encoder = match &components.mapper {
        RoleImplementation::Class(_) if is_map_only => part_encoder.clone(),
        RoleImplementation::Class(_) => RecordEncoder::Binary(BinaryFormat::Tagged),
        RoleImplementation::Command(_) => select_map_command_encoder(properties, components.input_format)?,
    };
    spec.commands.streams = StreamConfig {
        before_map: configure_map_input(spec, properties, components, map_encoder)?,
        after_map: if is_map_only {
            Some(Transcoder { decoder: map_decoder, encoder: part_encoder.clone() })
        } else {
            transcode_to_shuffle(map_decoder)
        },
        before_combine: transcode_from_shuffle(&reduce_encoder),
        after_combine: combine_decoder.and_then(transcode_to_shuffle),
        before_reduce: if spec.commands.reducer.is_some() {
            transcode_from_shuffle(&reduce_encoder)
        } else {
            transcode_from_shuffle(&part_encoder)
        },
        builtin_combiner: None,
        builtin_reducer: match components.reducer {
            RoleImplementation::Class(JavaClass::Aggregate) => Some(BuiltinReducer::Aggregate),
            RoleImplementation::Class(JavaClass::FieldSelection) => {
                Some(BuiltinReducer::Select(properties.get_field_selection(SELECT_REDUCE)?))
            }
            _ => None,
        },
        after_reduce: Some(Transcoder { decoder: reduce_decoder, encoder: part_encoder }),
        line_endings: LineEndings::Any,
        reporter_prefix: properties.get(REPORTER_PREFIX).unwrap_or(b"reporter:").into(),
    };
    spec.shuffle.keys = create_key_config(shuffle_decoder, properties, components)?;
    Ok(())
}

/// Returns the encoder for a mapper command's stdin. With `TextInputFormat`, text omits the key by default.
fn select_map_command_encoder(properties: &Properties, input_format: JavaClass) -> Result<RecordEncoder> {
    let encoder = properties.get_encoder(MAP_INPUT, MAP_INPUT_SEPARATOR)?;
    let ignores_key = matches!(encoder, RecordEncoder::Text(_))
        && properties.get_bool(IGNORE_KEY, input_format == JavaClass::TextInputFormat)?;
    Ok(if ignores_key { RecordEncoder::ValueOnly } else { encoder })
}

/// Returns the decoder for a combiner's stdout.
///
/// Hadoop always uses `reduce_decoder`, which changes the keys if the map output has more key fields. To preserve
/// the keys, this returns `map_decoder` if both split text at the same separator.
fn select_combine_decoder(map_decoder: &RecordDecoder, reduce_decoder: &RecordDecoder) -> RecordDecoder {
    if let RecordDecoder::Fields { separator: map_separator, .. } = map_decoder
        && let RecordDecoder::Fields { separator: reduce_separator, .. } = reduce_decoder
        && map_separator == reduce_separator
    {
        map_decoder.clone()
    } else {
        reduce_decoder.clone()
    }
}

/// Sets the read options of `spec`. Returns the encoding of the mapper's input, or `None` if it is plain lines.
fn configure_map_input(
    spec: &mut JobSpec,
    properties: &Properties,
    components: &JobComponents,
    encoder: RecordEncoder,
) -> Result<Option<MapInputEncoding>> {
    let get_non_empty = |property| properties.get(property).filter(|value| !value.is_empty());
    let mut delimiter = get_non_empty(RECORD_DELIMITER);
    let pair_extraction = match components.input_format {
        JavaClass::KeyValueTextInputFormat => {
            let first_byte = properties.get_separator(KEY_VALUE_SEPARATOR)?.bytes()[0];
            PairExtraction::Split(RecordDecoder::Fields {
                separator: Separator::new([first_byte].into()),
                key_field_count: 1,
            })
        }
        JavaClass::StreamXmlRecordReader => {
            let (Some(begin), Some(end)) = (get_non_empty(READER_BEGIN), get_non_empty(READER_END)) else {
                bail_usage!(
                    "-inputreader requires both begin and end, as in StreamXmlRecordReader,begin=<page>,end=</page>"
                );
            };
            if properties.get_bool(READER_SLOW_MATCH, false)? {
                bail_usage!("StreamXmlRecordReader's slowmatch is not supported; begin and end are literal text");
            }
            delimiter = Some(end);
            PairExtraction::Element { begin: begin.into() }
        }
        _ => PairExtraction::Offset,
    };

    let read_options = &mut spec.input.sources[0].read_options;
    let is_plain_lines = matches!(pair_extraction, PairExtraction::Offset)
        && matches!(encoder, RecordEncoder::ValueOnly)
        && delimiter.is_none();
    if is_plain_lines {
        read_options.bom_policy = BomPolicy::StripUtf8;
        read_options.line_endings = LineEndings::Any;
        read_options.set_record_boundary(RecordBoundary::Newline);
        return Ok(None);
    }
    if matches!(read_options.header, HeaderMode::Skip | HeaderMode::Repeat) {
        bail_usage!("--header skip and --header repeat require a -mapper command that reads plain lines");
    }
    read_options.bom_policy = BomPolicy::Keep;
    read_options.line_endings = LineEndings::Raw;
    read_options.set_record_boundary(match delimiter {
        Some(delimiter) => RecordBoundary::Delimiter(delimiter.into()),
        None => RecordBoundary::UniversalNewline,
    });
    let field_selection = if components.mapper.is_class(JavaClass::FieldSelection) {
        Some(properties.get_field_selection(SELECT_MAP)?)
    } else {
        None
    };
    Ok(Some(MapInputEncoding {
        pair_extraction,
        field_selection,
        selects_from_value: components.input_format == JavaClass::TextInputFormat,
        encoder,
    }))
}

fn create_key_config(
    shuffle_decoder: RecordDecoder,
    properties: &Properties,
    components: &JobComponents,
) -> Result<KeyConfig> {
    let mut config = match shuffle_decoder {
        RecordDecoder::Fields { separator, key_field_count } => {
            KeyConfig { separator, key_field_count, ..KeyConfig::default() }
        }
        RecordDecoder::Key => KeyConfig { key_field_count: KeyConfig::WHOLE_LINE, ..KeyConfig::default() },
        RecordDecoder::Binary(format) => {
            KeyConfig { record_format: ShuffleRecordFormat::Binary(format), ..KeyConfig::default() }
        }
    };
    config.hadoop_key_separator = Some(properties.get_separator(KEY_SEPARATOR)?);
    if components.has_key_field_comparator {
        config.sort_by = properties.get_key_specs(COMPARATOR_OPTIONS)?;
    }
    if components.has_key_field_partitioner {
        config.partition_by = match properties.get_number::<u16>(PARTITION_FIELDS)? {
            Some(0) => Vec::new(),
            Some(field_count) => vec![KeySpec::from_leading_fields(field_count.into())],
            None => properties.get_key_specs(PARTITIONER_OPTIONS)?,
        };
        config.hash = if config.partition_by.is_empty() { PartitionHash::JavaString } else { PartitionHash::Java };
    }
    Ok(config)
}
