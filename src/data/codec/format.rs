//! The compression formats: each one's file suffix, decoder and encoding method.
//!
//! To add a format, add a variant to [`Codec`] and to [`Codec::ALL`]. The compiler then reports each `match` in this
//! file that needs an arm. Inputs are recognised by suffix, so reading needs no other change. To write the format,
//! also define a [`BlockFormat`] here and give the format a name in a front end, such as a value of `--compress`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use flate2::{Compression, FlushCompress};
use serde::{Deserialize, Serialize};

use super::block_encoder::BlockFormat;
use super::multi_stream::{CompressedSource, MultiStreamDecoder, SingleStreamDecoder};

/// A compression format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    Gzip,
    Bzip2,
    Zstd,
    Xz,
    Lz4,
    /// Deflate with zlib framing, as Hadoop writes it.
    Deflate,
}

/// How a format is compressed on several threads.
pub(super) enum EncodingMethod {
    /// mrstream splits the data into blocks and compresses them independently.
    Blocks(&'static BlockFormat),
    /// The zstd library manages its own threads.
    Zstd,
}

impl Codec {
    pub(super) const ALL: &[Self] = &[Self::Gzip, Self::Bzip2, Self::Zstd, Self::Xz, Self::Lz4, Self::Deflate];

    /// Returns the file name extension, without the dot.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Bzip2 => "bz2",
            Self::Zstd => "zst",
            Self::Xz => "xz",
            Self::Lz4 => "lz4",
            Self::Deflate => "deflate",
        }
    }

    /// Returns the format whose suffix is the extension of `path`, ignoring case.
    pub fn from_path(path: &Path) -> Option<Self> {
        let extension = path.extension()?;
        // bgzip writes gzip members.
        if extension.eq_ignore_ascii_case("bgz") {
            return Some(Self::Gzip);
        }
        Self::ALL.iter().copied().find(|codec| extension.eq_ignore_ascii_case(codec.suffix()))
    }

    /// Returns a reader that decompresses every concatenated stream in `source`, and fails if the last is truncated.
    pub fn create_decoder(self, source: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
        let mut source = BufReader::with_capacity(64 << 10, Box::new(source) as Box<dyn Read + Send>);
        if source.fill_buf()?.is_empty() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the compressed input is empty"));
        }
        Ok(match self {
            Self::Gzip => {
                Box::new(MultiStreamDecoder::new(source, flate2::bufread::GzDecoder::new, skip_zero_padding)?)
            }
            Self::Bzip2 => {
                Box::new(MultiStreamDecoder::new(source, bzip2::bufread::BzDecoder::new, skip_zero_padding)?)
            }
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(source)?;
                // Files written with `zstd --long` need a larger window than the default limit allows.
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
            Self::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(source)),
            Self::Lz4 => {
                Box::new(MultiStreamDecoder::new(source, lz4_flex::frame::FrameDecoder::new, skip_lz4_frames)?)
            }
            Self::Deflate => {
                Box::new(MultiStreamDecoder::new(source, flate2::bufread::ZlibDecoder::new, |_, _| Ok(()))?)
            }
        })
    }

    /// Returns `None` for a format that mrstream only reads.
    pub(super) fn encoding_method(self) -> Option<EncodingMethod> {
        match self {
            Self::Gzip => Some(EncodingMethod::Blocks(&GZIP_BLOCKS)),
            Self::Bzip2 => Some(EncodingMethod::Blocks(&BZIP2_BLOCKS)),
            Self::Zstd => Some(EncodingMethod::Zstd),
            Self::Xz | Self::Lz4 => None,
            Self::Deflate => Some(EncodingMethod::Blocks(&ZLIB_BLOCKS)),
        }
    }
}

/// An empty deflate block with the final-block bit set.
const FINAL_DEFLATE_BLOCK: &[u8] = &[0x03, 0x00];

/// The blocks form one deflate stream, as in pigz.
const GZIP_BLOCKS: BlockFormat = BlockFormat {
    header: &[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff],
    compress_block: compress_deflate_block,
    build_trailer: |checksums| {
        [FINAL_DEFLATE_BLOCK, &checksums.crc32.sum().to_le_bytes(), &checksums.crc32.amount().to_le_bytes()].concat()
    },
};

/// The same deflate stream as [`GZIP_BLOCKS`], with zlib's header and trailer.
const ZLIB_BLOCKS: BlockFormat = BlockFormat {
    header: &[0x78, 0x9c],
    compress_block: compress_deflate_block,
    build_trailer: |checksums| [FINAL_DEFLATE_BLOCK, &checksums.adler32.finish().to_be_bytes()].concat(),
};

/// Each block is a complete stream, as in pbzip2.
const BZIP2_BLOCKS: BlockFormat =
    BlockFormat { header: &[], compress_block: compress_bzip2_block, build_trailer: |_| Vec::new() };

/// Returns an empty buffer whose capacity suffices even if `block` is incompressible.
fn allocate_output_buffer(block: &[u8]) -> Vec<u8> {
    Vec::with_capacity(block.len() + block.len() / 8 + 1024)
}

fn compress_deflate_block(block: &[u8]) -> io::Result<Vec<u8>> {
    let mut output = allocate_output_buffer(block);
    flate2::Compress::new(Compression::default(), false).compress_vec(block, &mut output, FlushCompress::Sync)?;
    Ok(output)
}

fn compress_bzip2_block(block: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = bzip2::write::BzEncoder::new(allocate_output_buffer(block), bzip2::Compression::best());
    encoder.write_all(block)?;
    encoder.finish()
}

/// Skips the zero bytes with which tapes and block devices pad the last stream.
fn skip_zero_padding(source: &mut CompressedSource, is_first_stream: bool) -> io::Result<()> {
    while !is_first_stream && let length @ 1.. = source.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
        source.consume(length);
    }
    Ok(())
}

/// Skips LZ4's skippable frames, which hold metadata. Only their magic numbers start with a byte from 0x50 to 0x5f.
fn skip_lz4_frames(source: &mut CompressedSource, _is_first_stream: bool) -> io::Result<()> {
    while matches!(source.fill_buf()?, [0x50..=0x5f, ..]) {
        let mut header = [0; 8];
        source.read_exact(&mut header)?;
        let [_, 0x2a, 0x4d, 0x18, size @ ..] = header else { return Err(io::Error::other("wrong magic number")) };
        let size = u64::from(u32::from_le_bytes(size));
        if io::copy(&mut source.take(size), &mut io::sink())? < size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

macro_rules! implement_single_stream_decoder {
    ($($decoder:ty),*) => {
        $(impl SingleStreamDecoder for $decoder {
            fn into_source(self) -> CompressedSource {
                self.into_inner()
            }
        })*
    };
}

implement_single_stream_decoder!(
    flate2::bufread::GzDecoder<CompressedSource>,
    flate2::bufread::ZlibDecoder<CompressedSource>,
    bzip2::bufread::BzDecoder<CompressedSource>,
    lz4_flex::frame::FrameDecoder<CompressedSource>
);
