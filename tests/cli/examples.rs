//! Runs the example commands in the README files.

use std::fs;

use crate::support::{ROOT, TestDirectory};

fn extract_commands(readme_path: &str, prefix: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("{ROOT}/{readme_path}")).unwrap().replace("\\\n", "");
    text.lines().filter(|line| line.starts_with(prefix)).map(str::to_owned).collect()
}

#[test]
fn examples_produce_expected_output() {
    let mut tested_examples = Vec::new();
    for command in extract_commands("examples-scripts/README.md", "mrstream ") {
        let name = command.rsplit('/').nth(1).unwrap().trim_start_matches("mrstream run ");
        let expected_file_stem = if command.contains("wrong_") { "expected-wrong" } else { "expected" };
        let expected = fs::read(format!("{ROOT}/testdata/{name}/{expected_file_stem}.txt")).unwrap();
        let assert_example_output = |command: &str| {
            TestDirectory::new()
                .run_shell(&format!("cd '{ROOT}/examples-scripts' && {command}"))
                .assert_stdout(&expected)
                .assert_stderr_empty();
        };
        assert_example_output(&command);
        if fs::exists(format!("{ROOT}/examples-scripts/{name}/map.awk")).unwrap() && expected_file_stem == "expected" {
            assert_example_output(&command.replace(".py", ".awk"));
        }
        tested_examples.push(name.to_owned());
    }
    for entry in
        fs::read_dir(format!("{ROOT}/examples-scripts")).unwrap().flatten().filter(|entry| entry.path().is_dir())
    {
        assert!(tested_examples.contains(&entry.file_name().into_string().unwrap()), "{entry:?} has no command");
    }
}

#[test]
fn first_readme_command_counts_words() {
    let command = extract_commands("README.md", "cargo run")[0].replace("cargo run --release --", "mrstream");
    TestDirectory::new()
        .run_shell(&format!("cd '{ROOT}' && {command}"))
        .assert_stdout("Beer\t2\nCar\t3\nDeer\t2\nRiver\t2\n");
}

#[test]
fn exported_examples_run_and_pass_check() {
    let directory = TestDirectory::new();
    let listing = directory.run_mrstream("example").stdout;
    let names: Vec<_> =
        listing.lines().map_while(|line| line.split(' ').next().filter(|name| !name.is_empty())).collect();
    assert_eq!(names.len(), fs::read_dir(format!("{ROOT}/examples-scripts")).unwrap().count() - 1);
    for name in names {
        let command = directory.run_mrstream(&format!("example {name}")).stdout;
        directory.run_shell(&command).assert_stdout(directory.read_file(&format!("{name}/expected.txt")));
        assert!(directory.read_file(&format!("{name}/README.md")).contains(&command));
        let check_command = command.replace("mrstream", "mrstream check");
        directory.run_shell(&check_command).assert_exit_code(0);
        if directory.exists(&format!("{name}/map.awk")) {
            directory.run_shell(&check_command.replace(".py", ".awk")).assert_exit_code(0);
        }
    }
    directory.run_mrstream("example wordcount").assert_exit_code(2).assert_stderr_contains("already exists");
    directory.run_mrstream("example ../x").assert_exit_code(2).assert_stderr_contains("no example");
}
