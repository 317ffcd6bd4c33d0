//! Enforces the dependency rules in docs/architecture.md.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use syn::visit::Visit;

use crate::support::ROOT;

/// A module's path from the crate root, such as `["data", "key", "spec"]`.
type ModulePath = Vec<String>;

/// The paths that one source file refers to, outside its unit tests.
#[derive(Default)]
struct References {
    paths: Vec<Vec<String>>,
    /// The target of each name that a `use` item imports.
    imports: BTreeMap<String, Vec<String>>,
}

impl References {
    fn add_use_tree(&mut self, mut path: Vec<String>, tree: &syn::UseTree) {
        let name = match tree {
            syn::UseTree::Path(node) => {
                path.push(node.ident.to_string());
                return self.add_use_tree(path, &node.tree);
            }
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.add_use_tree(path.clone(), item);
                }
                return;
            }
            syn::UseTree::Name(node) => Some((&node.ident, &node.ident)),
            syn::UseTree::Rename(node) => Some((&node.ident, &node.rename)),
            syn::UseTree::Glob(_) => None,
        };
        if let Some((original, alias)) = name {
            path.push(original.to_string());
            self.imports.insert(alias.to_string(), path.clone());
        }
        self.paths.push(path);
    }
}

impl Visit<'_> for References {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use_tree(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
}

/// Returns each source file's path under `src/` and its text.
fn read_sources() -> Vec<(String, String)> {
    let root = format!("{ROOT}/src/");
    let mut sources = Vec::new();
    for entry in walkdir::WalkDir::new(&root).min_depth(2).into_iter().map(Result::unwrap) {
        let name = entry.path().to_str().unwrap().strip_prefix(&root).unwrap();
        if name.ends_with(".rs") {
            sources.push((name.to_owned(), fs::read_to_string(entry.path()).unwrap()));
        }
    }
    sources
}

/// Returns the module that defines the item at `path`, following re-exports. `None` for another crate's item.
fn resolve_path(modules: &BTreeMap<ModulePath, References>, from: &ModulePath, path: &[String]) -> Option<ModulePath> {
    let mut module = from.clone();
    for (index, segment) in path.iter().enumerate() {
        let child = [&module[..], std::slice::from_ref(segment)].concat();
        match segment.as_str() {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ if modules.contains_key(&child) => module = child,
            _ if index == 0 => return None,
            name => {
                let re_export = modules.get(&module).and_then(|references| references.imports.get(name));
                return re_export.and_then(|target| resolve_path(modules, &module, target)).or(Some(module));
            }
        }
    }
    Some(module)
}

/// Returns the dependencies between siblings: two files or subdirectories of one directory.
fn collect_sibling_dependencies() -> BTreeSet<(ModulePath, ModulePath)> {
    let mut modules = BTreeMap::new();
    for (name, text) in read_sources() {
        let module: ModulePath =
            name.trim_end_matches(".rs").trim_end_matches("/mod").split('/').map(str::to_owned).collect();
        let mut references = References::default();
        references.visit_file(&syn::parse_file(&text).unwrap());
        modules.insert(module, references);
    }
    let mut dependencies = BTreeSet::new();
    for (module, references) in &modules {
        for target in references.paths.iter().filter_map(|path| resolve_path(&modules, module, path)) {
            if let Some(depth) = module.iter().zip(&target).position(|(left, right)| left != right) {
                dependencies.insert((module[..=depth].to_vec(), target[..=depth].to_vec()));
            }
        }
    }
    dependencies
}

fn read_layer_order() -> Vec<String> {
    let root = fs::read_to_string(format!("{ROOT}/src/lib.rs")).unwrap();
    let declarations = root.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod "));
    declarations.map(|name| name.trim_end_matches(';').to_owned()).collect()
}

#[test]
fn each_layer_uses_only_lower_layers() {
    let layers = read_layer_order();
    let get_index = |module: &ModulePath| layers.iter().position(|layer| *layer == module[0]).unwrap();
    let mut dependencies = collect_sibling_dependencies();
    dependencies.retain(|(from, _)| from.len() == 1);
    assert!(dependencies.len() > layers.len());
    for (from, to) in &dependencies {
        assert!(get_index(from) < get_index(to), "{} uses {}", from[0], to[0]);
    }
}

#[test]
fn files_within_a_directory_form_no_cycle() {
    let mut remaining = collect_sibling_dependencies();
    loop {
        // An edge can be on a cycle only if other edges lead to it and away from it.
        let (sources, targets): (BTreeSet<_>, BTreeSet<_>) = remaining.iter().cloned().unzip();
        let previous_count = remaining.len();
        remaining.retain(|(from, to)| targets.contains(from) && sources.contains(to));
        if remaining.len() == previous_count {
            break;
        }
    }
    let edges: Vec<_> = remaining.iter().map(|(from, to)| format!("{} -> {}", from.join("/"), to.join("/"))).collect();
    assert!(edges.is_empty(), "these dependencies form cycles:\n{}", edges.join("\n"));
}

/// A definition in `mod.rs` could join a cycle that the previous test does not detect.
#[test]
fn mod_files_only_declare_and_re_export() {
    let has_definition = |text: &str| {
        let items = syn::parse_file(text).unwrap().items;
        items.iter().any(|item| !matches!(item, syn::Item::Mod(_) | syn::Item::Use(_) | syn::Item::Macro(_)))
    };
    let mut sources = read_sources();
    sources.retain(|(name, text)| name.ends_with("/mod.rs") && has_definition(text));
    assert_eq!(sources.iter().map(|(name, _)| name).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn only_sys_depends_on_the_operating_system() {
    for (name, text) in read_sources() {
        assert!(name == "util/sys/mod.rs" || !text.contains("target_os"), "{name} tests target_os");
    }
}

#[test]
fn architecture_diagram_lists_the_layers_in_order() {
    let page = fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let diagram = page.split("```").nth(1).unwrap();
    let listed: Vec<_> = diagram.lines().filter_map(|line| line.split(' ').next()?.strip_suffix('/')).collect();
    assert_eq!(listed, read_layer_order());
}
