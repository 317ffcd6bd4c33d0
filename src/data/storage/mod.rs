//! Storage systems, which list and read inputs. To add a storage system, implement [`Storage`](interface::Storage) in a
//! new file and list it in `registry.rs`.

mod duplicates;
mod glob;
mod input_file;
mod interface;
mod local;
mod registry;

pub use duplicates::remove_duplicates;
pub use glob::{expand_braces, expand_glob, is_hidden, split_outside_braces};
pub use input_file::InputFile;
pub use interface::SubdirectoryPolicy;
pub use local::open_file_range;
pub use registry::{check_local_path, check_unchanged, discover_inputs, list_arguments, open_input, open_input_range};
