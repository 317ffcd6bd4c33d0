//! Runs the commands in the documentation, and verifies the help text, completions and man page.

use std::fs;

use crate::support::{ROOT, TestDirectory};

fn read_pages() -> Vec<(String, String)> {
    let entries = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = entries.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let read_page = |path: std::path::PathBuf| (path.display().to_string(), fs::read_to_string(path).unwrap());
    paths.chain([format!("{ROOT}/README.md").into()]).map(read_page).collect()
}

fn extract_code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(&format!("{language}\n"))).collect()
}

/// Creates a directory with every file that the documented commands assume to exist.
fn create_docs_fixture() -> TestDirectory {
    let read_example = |name: &str| fs::read_to_string(format!("{ROOT}/examples-scripts/wordcount/{name}")).unwrap();
    let directory = TestDirectory::with_files(&[
        ("latency.awk", "{ print $1 \"\\t\" $2 }"),
        ("slowest.awk", "!seen[$1]++"),
        ("access.log", "/a 9\n/a 10\n"),
        ("top.py", "import sys\nsys.stdout.writelines(sys.stdin)\n"),
    ]);
    directory.run_shell("mkdir logs; echo a b | gzip > logs/0.gz").assert_exit_code(0);
    for name in ["map.py", "words.py"] {
        directory.write_file(name, read_example("map.py"));
    }
    for name in ["reduce.py", "sum.py"] {
        directory.write_file(name, read_example("reduce.py"));
    }
    for name in ["logs/1", "data/1", "books/1", "in/1", "small.txt"] {
        directory.write_file(name, "a b\nb c\n");
    }
    let pipelines = fs::read_to_string(format!("{ROOT}/docs/pipelines.md")).unwrap();
    directory.write_file("steps.toml", extract_code_blocks(&pipelines, "toml")[0]);
    directory
}

/// Installation, Slurm and the browser have separate test suites, and benchmark commands are not run.
#[test]
fn documented_commands_succeed() {
    let mut command_count = 0;
    for (_, page) in read_pages() {
        for block in extract_code_blocks(&page, "sh") {
            for line in block
                .replace("\\\n", "")
                .lines()
                .filter(|line| line.starts_with("mrstream ") || line.contains("&& mrstream "))
            {
                let line = line.replace("--backend", "--dry-run --backend").replace("mrstream ui", "mrstream ui -h");
                create_docs_fixture()
                    .run_shell(&format!("export HOME=$PWD; {}", line.replace("/scratch/", "")))
                    .assert_exit_code(0);
                command_count += 1;
            }
        }
    }
    assert!(command_count > 15, "only {command_count} commands were found");
}

#[test]
fn tutorial_output_matches_actual_output() {
    let directory = TestDirectory::new();
    let tutorial = fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap();
    let sessions = tutorial.split("```console").skip(1).map(|block| block.split("```").next().unwrap());
    let steps: Vec<_> = sessions.flat_map(|session| session.split("\n$ ").skip(1)).collect();
    assert!(steps.len() > 10);
    for step in steps {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        let actual = directory.run_shell(&format!("export COLUMNS=80; exec 2>&1; {command}")).stdout;
        assert_eq!(actual.trim_end(), expected.trim_end(), "{command}");
    }
}

#[test]
fn all_options_are_documented_and_all_links_resolve() {
    let pages = read_pages();
    let help =
        TestDirectory::new().run_shell("for c in '' run trace check ui jobs; do mrstream $c --help; done").stdout;
    let options = help.lines().map(str::trim_start).filter(|line| line.starts_with("--"));
    for option in options.filter_map(|line| line.split(' ').next()) {
        assert!(pages.iter().any(|(_, page)| page.contains(option)), "no page mentions {option}");
    }
    for (path, page) in &pages {
        for link in page.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            assert!(link.is_empty() || std::path::Path::new(path).with_file_name(link).exists(), "{path}: {link}");
        }
    }
}

#[test]
fn short_help_fits_80x24_and_starts_with_working_examples() {
    let directory = TestDirectory::new();
    let help = directory.run_shell("COLUMNS=80 mrstream -h").stdout;
    assert!(help.lines().count() < 24 && help.lines().all(|line| line.len() <= 80), "{help}");
    let examples: Vec<_> = help.lines().take(5).filter(|line| line.starts_with("  mrstream")).collect();
    assert_eq!(examples.len(), 3);
    for example in examples {
        create_docs_fixture().run_shell(example.trim().split("  ").next().unwrap()).assert_exit_code(0);
    }
}

#[test]
fn subcommands_have_help_completions_and_man_page_sections() {
    let directory = TestDirectory::new();
    let help = directory.run_mrstream("--help").stdout;
    let man_page = directory.run_mrstream("man").stdout;
    let subcommand_lines = help.split("Commands:\n").last().unwrap().lines();
    let names: Vec<_> = subcommand_lines.map_while(|line| line.split_whitespace().next()).collect();
    assert!(names.contains(&"run") && names.contains(&"kill") && man_page.contains("Give reducers ranges of keys"));
    for name in names {
        assert!(directory.run_mrstream(&format!("{name} --help")).assert_exit_code(0).stdout.contains(name));
        assert!(man_page.contains(&format!("MRSTREAM {}", name.to_uppercase())));
    }
    let run_completion = |words: &str| {
        directory.run_shell(&format!(
            r#"eval "$(mrstream completions bash)"; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _clap_complete_mrstream mrstream "${{COMP_WORDS[-1]}}" 2> /dev/null; echo "${{COMPREPLY[@]}}""#
        ))
    };
    run_completion("mrstream --tot").assert_stdout("--total-order\n");
    run_completion("mrstream tra").assert_stdout("trace\n");
    run_completion("mrstream check --ju").assert_stdout("--junit\n");
    run_completion("mrstream check --comb").assert_stdout("--combiner\n");
    run_completion("mrstream --compress z").assert_stdout("zstd\n");
    run_completion("mrstream example page").assert_stdout("pagerank\n");
    run_completion("mrstream -r :su").assert_stdout(":sum\n");
    directory.write_file("steps.toml", "");
    run_completion("mrstream run st").assert_stdout("steps.toml\n");
    run_completion("mrstream -q st").assert_stdout("steps.toml\n");
    directory.run_mrstream("help run").assert_stdout(directory.run_mrstream("run --help").stdout_bytes);
    directory.run_mrstream("-q run steps.toml").assert_exit_code(2).assert_stderr_contains("mrstream run ...");
}
