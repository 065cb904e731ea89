//! `--app` for a script or an interpreter: the compiled module through which it would use OpenCL.

use std::io::Read;

use super::app;
use crate::facts::view::View;
use crate::rules::Rules;
use crate::target::Target;
use crate::{path, text};

const MAX_SCRIPT_BYTES: u64 = 1 << 20;

fn interpreter(target: &Target, file: &str, content: &str) -> Option<String> {
    let Some(line) = content
        .lines()
        .next()
        .and_then(|line| line.strip_prefix("#!"))
    else {
        return if file.ends_with(".py") {
            Some(app::locate(target, "python3"))
        } else {
            None
        };
    };
    let is_program =
        |word: &&str| path::name(word) != "env" && !word.starts_with('-') && !word.contains('=');
    line.split_whitespace()
        .find(is_program)
        .map(|name| app::locate(target, name))
}

fn packages_below(version: &str, target: &Target, prefix: &str) -> Vec<String> {
    [version, "python3"]
        .map(|name| target.glob(&path::join(prefix, &format!("lib*/{name}/*-packages"))))
        .concat()
}

/// Where that Python looks for modules, in its order (the manual of its `site` module).
fn site_directories(target: &Target, python: &str) -> Vec<String> {
    let real = target.real(python).unwrap_or(python.to_owned());
    let version = Some(path::name(&real))
        .filter(|name| name.contains('.'))
        .unwrap_or("python3*");

    let mut directories: Vec<String> = target
        .variable("PYTHONPATH")
        .unwrap_or("")
        .split(':')
        .map(str::to_owned)
        .collect();
    let own = path::parent(path::parent(python));
    let settings = target.text(&path::join(own, "pyvenv.cfg"));
    directories.extend(
        settings
            .iter()
            .flat_map(|_| packages_below(version, target, own)),
    );
    if settings.is_none_or(|settings| settings.contains("site-packages = true")) {
        let base = path::parent(path::parent(&real));
        directories.extend(
            target
                .variable("HOME")
                .iter()
                .flat_map(|home| packages_below(version, target, &path::join(home, ".local"))),
        );
        directories.extend(
            [
                packages_below(version, target, &path::join(base, "local")),
                packages_below(version, target, base),
            ]
            .concat(),
        );
    }
    directories.retain(|directory| !directory.is_empty());
    directories
}

/// A package often loads a library of another package before its own module, which then finds it
/// by its soname.
pub fn of_other_package(target: &Target, python: &str, name: &str) -> Option<String> {
    let mut patterns = Vec::new();
    for directory in site_directories(target, python) {
        for below in ["*", "*/lib", "*/*/lib"] {
            patterns.push(format!("{directory}/{below}/{name}"));
        }
    }
    let mut found = patterns.iter().flat_map(|pattern| target.glob(pattern));
    found.next()
}

fn imports(script: &str, module: &str) -> bool {
    let statements = script
        .lines()
        .flat_map(|line| line.split(';'))
        .map(str::trim_start);
    let mut imports =
        statements.filter(|line| line.starts_with("import ") || line.starts_with("from "));
    imports.any(|line| line.split([' ', ',', '.']).any(|word| word == module))
}

fn is_imported(script: &Option<String>, pattern: &str) -> bool {
    script
        .as_ref()
        .is_none_or(|script| imports(script, pattern.split(['/', '.']).next().unwrap_or("")))
}

/// The file to judge in place of `file`. Where no known module is imported, that is the
/// interpreter.
pub fn module_for(target: &Target, rules: &Rules, file: &str) -> Option<(String, View)> {
    let (python, script) = if target.summary(file).is_ok() {
        (file.to_owned(), None)
    } else {
        let mut bytes = Vec::new();
        target
            .stream(file)
            .ok()?
            .take(MAX_SCRIPT_BYTES)
            .read_to_end(&mut bytes)
            .ok()?;
        let content = text::decode(&bytes);
        (interpreter(target, file, &content)?, Some(content))
    };
    let view = View {
        script: script.as_ref().map(|_| file.to_owned()),
        ..View::default()
    };
    let is_python = path::name(&python).starts_with("python");
    let directories = if is_python {
        target.ignoring_unread(|| site_directories(target, &python))
    } else {
        Vec::new()
    };

    for rule in &rules.programs {
        let patterns = directories.iter().flat_map(|directory| {
            rule.python
                .iter()
                .filter(|pattern| is_imported(&script, pattern))
                .map(|pattern| {
                    path::join(&path::join(&target.working_directory, directory), pattern)
                })
        });
        if let Some(module) = patterns
            .flat_map(|pattern| target.ignoring_unread(|| target.glob(&pattern)))
            .next()
        {
            let plain = target.real(&module).filter(|_| module.contains("/../"));
            return Some((
                plain.unwrap_or(module),
                View {
                    interpreter: Some(python),
                    ..view
                },
            ));
        }
    }
    Some((python, view))
}
