//! Dependencies point one way, between crates and between the modules of each crate.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use harness::paths::get_repository_root;
use syn::{UseTree, visit::Visit};

type ModulePath = Vec<String>;
type Graph = BTreeMap<ModulePath, BTreeSet<ModulePath>>;

fn list_directory(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

fn list_crates() -> Vec<PathBuf> {
    let groups =
        ["crates", "functions"].map(|group| list_directory(&get_repository_root().join(group)));
    [
        groups.concat(),
        ["shared", "cli", "tests"]
            .map(|name| get_repository_root().join(name))
            .to_vec(),
    ]
    .concat()
}

/// Every path that a file names, outside its test module.
#[derive(Default)]
struct PathCollector(Vec<ModulePath>);

impl PathCollector {
    fn collect_use_tree(&mut self, prefix: ModulePath, tree: &UseTree) {
        let extend = |ident: &syn::Ident| [prefix.clone(), vec![ident.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.collect_use_tree(extend(&path.ident), &path.tree),
            UseTree::Name(syn::UseName { ident })
            | UseTree::Rename(syn::UseRename { ident, .. }) => self.0.push(extend(ident)),
            UseTree::Glob(_) => self.0.push(prefix),
            UseTree::Group(group) => group
                .items
                .iter()
                .for_each(|tree| self.collect_use_tree(prefix.clone(), tree)),
        }
    }
}

impl Visit<'_> for PathCollector {
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_use_tree(&mut self, tree: &UseTree) {
        self.collect_use_tree(Vec::new(), tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.0.push(
                path.segments
                    .iter()
                    .map(|segment| segment.ident.to_string())
                    .collect(),
            );
        }
        syn::visit::visit_path(self, path);
    }
}

/// By module: its source, and the names that it re-exports.
fn read_modules(path: &Path, module: ModulePath, sources: &mut BTreeMap<ModulePath, syn::File>) {
    let file = syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap();
    for item in &file.items {
        if let syn::Item::Mod(syn::ItemMod {
            ident,
            content: None,
            ..
        }) = item
        {
            let candidates = [format!("{ident}.rs"), format!("{ident}/mod.rs")]
                .map(|name| path.with_file_name(name));
            let child = candidates
                .iter()
                .find(|candidate| candidate.exists())
                .unwrap();
            read_modules(
                child,
                [module.clone(), vec![ident.to_string()]].concat(),
                sources,
            );
        }
    }
    sources.insert(module, file);
}

/// The graph of the files of a crate. A crate root's re-exports count as their defining modules.
fn build_graph(root: &Path) -> Graph {
    let mut sources = BTreeMap::new();
    read_modules(root, Vec::new(), &mut sources);
    let collect_paths = |file: &syn::File| {
        let mut collector = PathCollector::default();
        collector.visit_file(file);
        collector.0
    };
    let root_paths = collect_paths(&sources[&Vec::new()]);
    let resolve = |module: &ModulePath, path: ModulePath| {
        let super_count = path
            .iter()
            .take_while(|segment| *segment == "super")
            .count();
        let mut absolute = match path[0].as_str() {
            "crate" => path[1..].to_vec(),
            _ => [&module[..module.len() - super_count], &path[super_count..]].concat(),
        };
        let is_reexport = |root_path: &&ModulePath| {
            root_path.last() == absolute.first() && sources.contains_key(&root_path[..1])
        };
        absolute = root_paths
            .iter()
            .find(is_reexport)
            .cloned()
            .unwrap_or(absolute);
        while !sources.contains_key(&absolute) {
            absolute.pop();
        }
        absolute
    };
    let list_dependencies = |(module, file): (&ModulePath, &syn::File)| {
        let dependencies = collect_paths(file)
            .into_iter()
            .map(|path| resolve(module, path));
        (
            module.clone(),
            dependencies
                .filter(|dependency| dependency != module)
                .collect(),
        )
    };
    sources.iter().map(list_dependencies).collect()
}

/// The modules that remain after those without dependencies, or without dependents, are removed repeatedly.
fn find_cycle_members(mut graph: Graph) -> Graph {
    loop {
        let is_inner = |module: &ModulePath| {
            graph[module]
                .iter()
                .any(|dependency| graph.contains_key(dependency))
                && graph
                    .values()
                    .any(|dependencies| dependencies.contains(module))
        };
        let Some(outer) = graph.keys().find(|module| !is_inner(module)).cloned() else {
            return graph;
        };
        graph.remove(&outer);
    }
}

/// Merges each directory's files into one node.
fn group_by_top_level_module(graph: &Graph) -> Graph {
    let mut grouped = Graph::new();
    for (module, dependencies) in graph.iter().filter(|(module, _)| !module.is_empty()) {
        let others = dependencies
            .iter()
            .filter(|dependency| dependency.first().is_some_and(|first| *first != module[0]));
        grouped
            .entry(module[..1].to_vec())
            .or_default()
            .extend(others.map(|dependency| dependency[..1].to_vec()));
    }
    grouped
}

#[test]
fn no_crate_has_a_cycle_between_its_modules() {
    let mut cycles = Vec::new();
    for root in list_crates()
        .iter()
        .map(|directory| directory.join("src/lib.rs"))
        .filter(|root| root.exists())
    {
        let graph = build_graph(&root);
        for members in [group_by_top_level_module(&graph), graph].map(find_cycle_members) {
            for (module, dependencies) in &members {
                let dependencies = dependencies
                    .iter()
                    .filter(|dependency| members.contains_key(*dependency));
                let names: Vec<_> = dependencies
                    .map(|dependency| dependency.join("::"))
                    .collect();
                cycles.push(format!(
                    "{}: {} uses {names:?}",
                    root.display(),
                    module.join("::")
                ));
            }
        }
    }
    assert!(cycles.is_empty(), "{}", cycles.join("\n"));
}

#[test]
fn a_cycle_is_detected() {
    let directory = tempfile::tempdir().unwrap();
    for (name, source) in [
        ("lib", "mod a; mod b; mod c;"),
        ("a", "use crate::b::B;"),
        ("b", "type B = super::a::A;"),
        ("c", "use crate::a;"),
    ] {
        fs::write(directory.path().join(format!("{name}.rs")), source).unwrap();
    }
    let members = find_cycle_members(build_graph(&directory.path().join("lib.rs")));
    assert_eq!(
        members.into_keys().flatten().collect::<Vec<_>>(),
        ["a", "b"]
    );
}

#[test]
fn libraries_do_not_depend_on_the_engine_and_no_function_depends_on_another() {
    let get_name =
        |directory: &PathBuf| directory.file_name().unwrap().to_str().unwrap().to_owned();
    let functions: Vec<_> = list_directory(&get_repository_root().join("functions"))
        .iter()
        .map(get_name)
        .collect();
    for directory in list_crates() {
        let manifest: toml::Table = fs::read_to_string(directory.join("Cargo.toml"))
            .unwrap()
            .parse()
            .unwrap();
        let name = get_name(&directory);
        let is_forbidden = |dependency: &&String| match name.as_str() {
            "cli" | "tests" => false,
            "model" | "parsers" | "scanners" | "egress" | "secrets" | "user-auth"
            | "mcp-client" | "policy"
                if *dependency == "shared" =>
            {
                true
            }
            _ => functions.contains(dependency),
        };
        let dev_dependencies = manifest.get("dev-dependencies");
        let mut dependencies = std::iter::once(&manifest["dependencies"])
            .chain(dev_dependencies)
            .flat_map(|section| section.as_table().unwrap().keys());
        assert_eq!(dependencies.find(is_forbidden), None, "{name}");
    }
}
