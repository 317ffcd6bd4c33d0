//! Finds the files that one argument reaches more than once.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::input_file::InputFile;

/// Removes each repetition of a path, and each link whose target is itself in `inputs`. Returns the names of those links.
/// Hard links, and symbolic links to one file elsewhere, are different inputs.
pub fn remove_duplicates(inputs: &mut Vec<InputFile>) -> Vec<String> {
    let mut seen_paths = HashSet::new();
    inputs.retain(|input| seen_paths.insert(input.path.clone()));
    let mut paths_by_file: HashMap<_, Vec<&Path>> = HashMap::new();
    for input in inputs.iter() {
        paths_by_file.entry(input.file_id).or_default().push(&input.path);
    }
    let groups = paths_by_file.values().filter(|paths| paths.len() > 1);
    let links: HashSet<_> = groups.flat_map(|paths| find_redundant_links(paths)).collect();
    inputs.extract_if(.., |input| links.contains(&input.path)).map(|input| input.name).collect()
}

/// Returns those of `paths`, which all lead to one file, that are links to another of them.
fn find_redundant_links(paths: &[&Path]) -> Vec<PathBuf> {
    let resolve = |path: &Path| fs::canonicalize(Path::new(".").join(path)).unwrap_or_default();
    let root = paths[0]
        .ancestors()
        .find(|ancestor| paths.iter().all(|path| path.starts_with(ancestor)))
        .unwrap_or(Path::new(""));
    let resolved_root = resolve(root);
    let get_entry = |path: &Path| resolve(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default());
    let is_direct = |path: &Path| get_entry(path) == resolved_root.join(path.strip_prefix(root).unwrap_or(path));
    let direct_entries: HashSet<_> = paths.iter().filter(|path| is_direct(path)).map(|path| get_entry(path)).collect();
    let is_redundant = |path: &Path| {
        (!is_direct(path) && direct_entries.contains(&get_entry(path)))
            || (path.is_symlink() && direct_entries.contains(&resolve(path)))
    };
    paths.iter().filter(|path| is_redundant(path)).map(|path| path.to_path_buf()).collect()
}
