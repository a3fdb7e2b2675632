//! The modules of the engine and of the preload library import one way.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => {
            vec![path.with_extension("rs")].into_iter().filter(|file| file.exists()).collect()
        }
    }
}

/// The first name of each path from the crate's root, outside comments.
fn imports(source: &str) -> Vec<String> {
    let code: String = source
        .lines()
        .map(|line| line.split("//").next().unwrap().trim())
        .collect::<Vec<_>>()
        .join(" ");
    let first_name =
        |path: &str| path.trim().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut names = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let mut depth = 0;
        let end = rest.find(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            depth == 0
        });
        match rest.strip_prefix('{') {
            Some(_) => names.extend(rest[1..end.unwrap()].split(',').map(first_name)),
            None => names.push(first_name(rest)),
        }
    }
    names
}

/// The imports that go up in a crate whose `lib.rs` declares its modules lowest first.
fn upward_imports(source_directory: &str) -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(source_directory);
    let library = fs::read_to_string(root.join("lib.rs")).unwrap();
    let modules: Vec<_> =
        library.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert!(modules.len() > 5, "no modules were found in {source_directory}");
    // A name that the root exports again belongs to the module that it comes from.
    let layer_of = |name: &String| {
        let exports = |module: &&str| {
            let prefix = format!("pub use {module}::");
            library.split(&prefix).skip(1).any(|list| {
                list.split(';')
                    .next()
                    .unwrap()
                    .split(|c: char| !c.is_alphanumeric() && c != '_')
                    .any(|word| word == name)
            })
        };
        modules.iter().position(|module| module == name || !name.is_empty() && exports(module))
    };
    let mut upward = Vec::new();
    for (layer, module) in modules.iter().enumerate() {
        for file in sources(&root.join(module)) {
            let names = imports(&fs::read_to_string(&file).unwrap());
            let above =
                names.iter().filter(|name| layer_of(name).is_some_and(|other| other > layer));
            upward.extend(above.map(|name| format!("{} imports {name}", file.display())));
        }
    }
    upward
}

#[test]
fn no_import_goes_up() {
    assert_eq!(
        imports("use crate::{a::{B, C}, D}; crate::e::f() // crate::g"),
        ["a", "C", "D", "e"]
    );
    for directory in ["window/src", "interop/mpi/src"] {
        assert_eq!(upward_imports(directory), [""; 0]);
    }
}
