//! Tests of line endings, text encodings and compression formats.

use std::io::Write;

use crate::support::{TestDirectory, format_number_lines};

fn encode_utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn normalizes_line_endings_bom_and_utf16() {
    let large_text: String = (0..120_000).map(|number| format!("{number} café \u{10a}\n")).collect();
    for normalized in ["1 café\n\n2 \u{10a}\n", &large_text] {
        let crlf = normalized.replace('\n', "\r\n");
        let variants = [
            crlf.clone().into_bytes(),
            normalized.replace('\n', "\r").into_bytes(),
            normalized.trim_end().into(),
            format!("\u{feff}{normalized}").into_bytes(),
            format!("\u{feff}{}", crlf.trim_end()).into_bytes(),
            encode_utf16(&crlf, u16::to_le_bytes),
            encode_utf16(normalized, u16::to_be_bytes),
        ];
        for contents in variants {
            let directory = TestDirectory::new();
            directory.write_file("in", contents);
            for input in ["in", "< in", "--split-size 100K in", "--no-split < in"] {
                directory
                    .run_mrstream(&format!("-j 3 -R 0 -m 'sed s/$/./' {input}"))
                    .assert_stdout(normalized.replace('\n', ".\n"));
            }
        }
    }
}

#[test]
fn preserves_lone_cr_invalid_utf8_and_inner_bom() {
    let directory = TestDirectory::new();
    directory.write_file("in", b"\xef\xbb\xbfa\rb\n\xff\0\xc3\n\xef\xbb\xbfc\n");
    directory.run_mrstream("-R 0 -m cat --split-size 1 in").assert_stdout(b"a\rb\n\xff\0\xc3\n\xef\xbb\xbfc\n");
    directory.run_mrstream("-R 0 --encoding utf-8 in").assert_stdout(b"a\rb\n\xff\0\xc3\n\xef\xbb\xbfc\n");
}

#[test]
fn raw_option_disables_input_normalization() {
    let directory = TestDirectory::with_files(&[("in", "\u{feff}b\r\na\r\nc")]);
    directory.run_mrstream("--raw -R 0 -m cat in").assert_stdout("\u{feff}b\r\na\r\nc");
    directory.run_mrstream("--raw in").assert_stdout("a\r\nc\n\u{feff}b\r\n");
}

#[test]
fn encoding_option_transcodes_input_to_utf8() {
    let directory = TestDirectory::new();
    directory.write_file("latin", b"caf\xe9\r\n\x80\r\n");
    directory.write_file("marked", "\u{feff}thé\n");
    directory.write_file("wide", &encode_utf16("é\n", u16::to_le_bytes)[2..]);
    directory.run_mrstream("--encoding latin-1 --split-size 1 -R 0 latin marked").assert_stdout("café\n€\nthé\n");
    directory.run_mrstream("--encoding utf-16le wide").assert_stdout("é\n");
    directory.run_mrstream("--encoding klingon latin").assert_exit_code(2).assert_stderr_contains("unknown encoding");
}

#[test]
fn mapper_and_combiner_output_may_use_crlf_or_omit_final_newline() {
    let directory = TestDirectory::with_files(&[("a", ""), ("b", "")]);
    directory
        .run_mrstream(r#"-m "printf 'k\t1\r\nk\t2'" -r 'sed s/$/./' a b"#)
        .assert_stdout("k\t1.\nk\t1.\nk\t2.\nk\t2.\n");
    directory.run_mrstream(r#"-m 'echo x' -c "printf 'k\r\nl'" -r 'sed s/$/./' a b"#).assert_stdout("k.\nk.\nl.\nl.\n");
    directory.run_mrstream(r#"-m "printf 'k\r\nl'" -R 0 a b"#).assert_stdout("k\nl\nk\nl\n");
}

fn compress_text(suffix: &str, text: &str) -> Vec<u8> {
    let mut compressed = Vec::new();
    let mut encoder: Box<dyn Write> = match suffix {
        "gz" => Box::new(flate2::write::GzEncoder::new(&mut compressed, Default::default())),
        "deflate" => Box::new(flate2::write::ZlibEncoder::new(&mut compressed, Default::default())),
        "bz2" => Box::new(bzip2::write::BzEncoder::new(&mut compressed, Default::default())),
        "xz" => Box::new(liblzma::write::XzEncoder::new(&mut compressed, 1)),
        "zst" => {
            let mut encoder = zstd::Encoder::new(&mut compressed, 1).unwrap();
            encoder.include_checksum(true).unwrap();
            Box::new(encoder.auto_finish())
        }
        _ => Box::new(
            lz4_flex::frame::FrameEncoder::with_frame_info(
                lz4_flex::frame::FrameInfo::new().content_checksum(true),
                &mut compressed,
            )
            .auto_finish(),
        ),
    };
    encoder.write_all(text.as_bytes()).unwrap();
    drop(encoder);
    compressed
}

const SUFFIXES: [&str; 6] = ["gz", "bz2", "zst", "xz", "lz4", "deflate"];

#[test]
fn decompresses_all_concatenated_streams() {
    let directory = TestDirectory::new();
    for suffix in SUFFIXES {
        directory.write_file(
            format!("in.{suffix}"),
            ["\u{feff}1\r\n2", "", "3\r\n4\r\n"].map(|text| compress_text(suffix, text)).concat(),
        );
        directory.run_mrstream(&format!("-R 0 -m cat in.{suffix}")).assert_stdout("1\n23\n4\n");
    }
}

#[test]
fn truncated_or_corrupt_compressed_input_fails_with_file_name() {
    let directory = TestDirectory::new();
    for suffix in SUFFIXES {
        let intact = compress_text(suffix, &format_number_lines(1..=40_000));
        let mut corrupt = intact.clone();
        corrupt[intact.len() / 2] ^= 0x55;
        let truncated = [0, 5, intact.len() / 2, intact.len() - 8, intact.len() - 4, intact.len() - 1]
            .map(|length| intact[..length].to_vec());
        for contents in truncated.into_iter().chain([corrupt, b"plain text\n".to_vec()]) {
            directory.write_file(format!("in.{suffix}"), contents);
            for slot_count in [1, 2] {
                directory
                    .run_mrstream(&format!("-j {slot_count} -m cat -o out in.{suffix}"))
                    .assert_exit_code(1)
                    .assert_stderr_contains(&format!("cannot decompress in.{suffix}"));
            }
        }
    }
    assert!(!directory.exists("out"));
}

#[test]
fn compressed_output_is_valid_input() {
    let directory = TestDirectory::with_files(&[("in", "a\n")]);
    for (format, suffix) in [("gzip", "gz"), ("zstd", "zst"), ("bzip2", "bz2")] {
        directory
            .run_mrstream(&format!("--compress {format} -R 2 -o out --overwrite in && mrstream out"))
            .assert_stdout("a\n");
        assert_eq!(
            directory.list_directory("out"),
            ["_SUCCESS".into(), format!("part-00000.{suffix}"), format!("part-00001.{suffix}")]
        );
    }
    directory.run_mrstream("--compress gzip -R 3 -r 'wc -l' in | gzip -d").assert_stdout("0\n0\n1\n");
}

#[test]
fn rejects_tar_archives_and_compressed_stdin_as_text() {
    let directory = TestDirectory::with_files(&[("in", "a\n")]);
    for suffix in ["gz", "bz2", "zst", "xz", "lz4"] {
        directory.write_file("unnamed", compress_text(suffix, "a\n"));
        directory.run_mrstream("-r 'wc -l' < unnamed").assert_exit_code(1).assert_stderr_contains("not text");
    }
    directory
        .run_shell("tar czf in.tar.gz in && mrstream in.tar.gz")
        .assert_exit_code(1)
        .assert_stderr_contains("in.tar.gz contains a tar archive");
    directory.run_shell("gzip < in | mrstream --raw -R 0 -m 'gzip -d'").assert_stdout("a\n");
}

#[test]
fn binary_and_utf32_input_is_rejected_with_format_name() {
    let directory = TestDirectory::new();
    for (name, bytes, description) in [
        ("a", &b"SEQ\x06\x19org.apache.hadoop.io.Text\n"[..], "SequenceFile"),
        ("a", b"\xff\x06\0\0sNaPpY\n", "Snappy"),
        ("a.snappy", b"\0\0\0\x02\0\0\0\x04\x02\x04x\n", "Snappy"),
        ("a", b"Obj\x01\x04\x14avro.codec\n", "Avro"),
        ("a", b"ORC\x11\0\0\n", "ORC"),
        ("a", b"ARROW1\0\0\xff\xff\xff\xff\n", "Arrow"),
        ("a", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\n", "spreadsheet"),
        ("a", b"\xff\xfe\0\0x\0\0\0", "UTF-32"),
    ] {
        directory.write_file(name, bytes);
        directory.run_mrstream(name).assert_exit_code(1).assert_stderr_contains(description);
    }
    directory.run_shell("printf 'ORC\\tSEQ\\n' | mrstream").assert_stdout("ORC\tSEQ\n");
}

#[test]
fn bgz_zero_padding_and_skippable_frames_are_read() {
    let directory = TestDirectory::new();
    directory.run_shell("(echo a | gzip; echo b | gzip; head -c 70000 /dev/zero) | tee a.gz > a.bgz; (printf 'a\\nb\\n' | bzip2; head -c 9 /dev/zero) > a.bz2").assert_exit_code(0);
    let mut lz4_bytes = Vec::new();
    for line in ["a\n", "b\n"] {
        lz4_bytes.extend(b"\x5a\x2a\x4d\x18\x03\0\0\0xyz");
        let mut encoder = lz4_flex::frame::FrameEncoder::new(&mut lz4_bytes);
        std::io::Write::write_all(&mut encoder, line.as_bytes()).unwrap();
        encoder.finish().unwrap();
    }
    directory.write_file("a.lz4", lz4_bytes);
    for name in ["a.gz", "a.bgz", "a.bz2", "a.lz4"] {
        directory.run_mrstream(name).assert_stdout("a\nb\n");
    }
    directory.run_shell("echo garbage >> a.gz; mrstream a.gz").assert_exit_code(1);
}

#[test]
fn undecodable_bytes_fail_with_file_and_offset() {
    let directory = TestDirectory::new();
    directory.write_file("latin1", b"tea\t1\ncaf\xe9\t1\n");
    directory
        .run_mrstream("--encoding shift_jis latin1")
        .assert_exit_code(1)
        .assert_stderr_contains("latin1: the bytes at offset 9 ");
    directory.write_file("truncated", b"\xff\xfea\0\n\0b");
    directory.run_mrstream("truncated").assert_exit_code(1).assert_stderr_contains("offset 6 are not valid UTF-16LE");
}
