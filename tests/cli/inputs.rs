//! Tests of input path resolution and split generation.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::{TestDirectory, format_number_lines};

#[test]
fn files_directories_globs_and_stdin_are_read_in_argument_order() {
    let directory = TestDirectory::with_files(&[
        ("f", "f\n"),
        ("d/2", "d2\n"),
        ("d/1", "d1\n"),
        ("g/a.log", "a\n"),
        ("g/b.log", "b\n"),
        ("g/c.txt", "c\n"),
    ]);
    directory.run_shell("echo in | mrstream -R 0 d - 'g/*.log' f f").assert_stdout("d1\nd2\nin\na\nb\nf\nf\n");
    directory.run_mrstream("-R 0 '{d,g}/[1c]*' '**/b.*'").assert_stdout("d1\nc\nb\n");
    directory.run_shell("echo in | mrstream").assert_stdout("in\n");
}

#[test]
fn hidden_files_are_skipped_unless_named_explicitly() {
    let directory =
        TestDirectory::with_files(&[("d/part", "1\n"), ("d/_log", "2\n"), ("d/.crc", "3\n"), ("d/_sub/x", "4\n")]);
    directory.run_shell("ln -s nowhere d/.#lock && mrstream d 'd/*'").assert_stdout("1\n1\n");
    directory.run_mrstream("d/_log 'd/.c*'").assert_stdout("2\n3\n");
}

#[test]
fn existing_file_name_takes_precedence_over_glob() {
    TestDirectory::with_files(&[("a[1]", "named\n"), ("a1", "matched\n")])
        .run_mrstream("'a[1]'")
        .assert_stdout("named\n");
}

#[test]
fn subdirectories_require_recursive_option() {
    let directory = TestDirectory::with_files(&[("d/a", "1\n"), ("d/sub/b", "2\n")]);
    directory
        .run_mrstream("d")
        .assert_exit_code(2)
        .assert_stderr_contains("d/sub")
        .assert_stderr_contains("--recursive");
    directory.run_mrstream("--recursive d").assert_stdout("1\n2\n");
    directory
        .run_shell("ln -s .. d/sub/up && mrstream --recursive d")
        .assert_exit_code(2)
        .assert_stderr_contains("cycle");
}

#[test]
fn missing_input_exits_with_status_2() {
    let directory = TestDirectory::with_files(&[("d/a", "1\n")]);
    directory
        .run_mrstream("-m 'touch ran' d absent")
        .assert_exit_code(2)
        .assert_stderr_contains("absent does not exist");
    directory.run_mrstream("'*.log'").assert_exit_code(2).assert_stderr_contains("no input matches *.log");
    directory
        .run_shell("ln -s nowhere d/dangling && mrstream d")
        .assert_exit_code(2)
        .assert_stderr_contains("d/dangling");
    assert!(!directory.exists("ran"));
}

#[test]
fn reducer_runs_on_empty_input_directory() {
    TestDirectory::new().run_shell("mkdir d && mrstream -m false -r 'wc -l' d").assert_stdout("0\n");
}

#[test]
fn accepts_fifos_and_non_utf8_file_names() {
    let directory = TestDirectory::new();
    directory.write_file(OsStr::from_bytes(b"d/caf\xe9"), "1\n");
    directory
        .run_shell(r"mkfifo p; echo 2 > p & mrstream -R 0 -m cat d p <(echo 3) 'd/*' $'d/caf\xe9'")
        .assert_stdout("1\n2\n3\n1\n1\n");
}

#[test]
fn each_small_file_is_exactly_one_split() {
    let directory = TestDirectory::with_files(&[("a", &format_number_lines(1..=150_000)), ("b", "1\n"), ("c", "")]);
    directory.run_mrstream("-j 8 -R 0 -m 'wc -l' a b c").assert_stdout("150000\n1\n0\n");
    directory.run_shell("mrstream -j 8 -R 0 -m 'wc -l' < a").assert_stdout("150000\n");
}

#[test]
fn large_input_of_any_type_is_split_across_all_slots() {
    let text = format_number_lines(1..=600_000);
    let directory = TestDirectory::with_files(&[("in", &text)]);
    directory.run_shell("gzip -1k in").assert_exit_code(0);
    for input in ["in", "in.gz", "< in", "<(cat in)"] {
        directory.run_mrstream(&format!("-j 4 -R 0 -m cat --report report.json {input}")).assert_stdout(&text);
        assert_eq!(
            (directory.read_counter("Launched map tasks"), directory.read_counter("Map input records")),
            (4, 600_000),
            "{input}"
        );
        directory.run_mrstream(&format!("-j 4 -R 0 -m 'wc -l' --no-split {input}")).assert_stdout("600000\n");
    }
    directory.assert_no_leaks();
}

#[test]
fn lines_per_task_and_split_size_set_split_boundaries() {
    let directory = TestDirectory::with_files(&[("in", "aaa\nbbb\nccc\nddd\neee")]);
    for input in ["in", "< in"] {
        directory.run_mrstream(&format!("-R 0 -m 'wc -l' --lines-per-task 2 {input}")).assert_stdout("2\n2\n1\n");
        directory.run_mrstream(&format!("-R 0 -m 'wc -l' --split-size 9 {input}")).assert_stdout("3\n2\n");
        directory
            .run_mrstream(&format!("-R 0 -m cat --split-size 1 {input}"))
            .assert_stdout("aaa\nbbb\nccc\nddd\neee\n");
    }
}

#[test]
fn pack_files_creates_one_split_without_input_file_variables() {
    let directory = TestDirectory::with_files(&[("d/a", "1"), ("d/b", "2\n")]);
    let mapper = r#"'cat; echo "${mapreduce_map_input_file-unset} ${map_input_file-unset}"'"#;
    directory
        .run_shell(&format!("map_input_file=stale mrstream -R 0 --pack-files -m {mapper} d"))
        .assert_stdout("1\n2\nunset unset\n");
    directory.run_mrstream("-R 0 --pack-files --raw -m cat d").assert_stdout("1\n2\n");
}

#[test]
fn url_is_not_interpreted_as_local_path() {
    let directory = TestDirectory::with_files(&[("in", "x\n")]);
    for option in ["", "-o", "--checkpoint", "--backend slurm --work-dir"] {
        directory
            .run_mrstream(&format!("in {option} nosuchscheme://bucket/name"))
            .assert_exit_code(2)
            .assert_stderr_contains("is a URL");
    }
    assert_eq!(directory.list_directory(""), ["in"]);
}

#[test]
fn file_that_one_argument_reaches_twice_is_read_once() {
    let directory = TestDirectory::with_files(&[("logs/y/m/a.log", "x\n"), ("blob", "y\n")]);
    directory.run_mrstream("--recursive 'logs/**/*'").assert_stdout("x\n").assert_stderr_empty();
    directory
        .run_shell("ln -s y/m logs/latest; ln -s y/m/a.log logs/current; mrstream --recursive logs")
        .assert_stdout("x\n")
        .assert_stderr_contains("skipping 2 links");
    directory.run_mrstream("logs/y/m logs/latest").assert_stdout("x\nx\n");
    directory
        .run_shell("mkdir cache; ln -s ../blob cache/a; ln -s ../blob cache/b; mrstream cache")
        .assert_stdout("y\ny\n");
}

#[test]
fn job_reads_neither_its_stdout_nor_its_checkpoint() {
    let directory = TestDirectory::with_files(&[("logs/a", "x\n")]);
    for _ in 0..2 {
        directory.run_mrstream("--recursive --checkpoint logs/ck logs").assert_stdout("x\n");
    }
    for input in ["logs/a", "< logs/a"] {
        directory
            .run_mrstream(&format!("{input} >> logs/a"))
            .assert_exit_code(2)
            .assert_stderr_contains("stdout is redirected");
    }
    assert_eq!(directory.read_file("logs/a"), "x\n");
}
