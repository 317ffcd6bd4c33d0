//! Tests of job output to stdout and to an output directory.

use crate::support::{TestDirectory, format_number_lines, wait_until};

#[test]
fn output_directory_has_parts_and_success_marker_and_is_valid_input() {
    let directory = TestDirectory::with_files(&[("in", "b\na\n")]);
    directory
        .run_shell("umask 022; mrstream -R 2 -o new/out in && stat -c %a new/out new/out/part-00000")
        .assert_stdout("755\n644\n");
    assert_eq!(directory.list_directory("new/out"), ["_SUCCESS", "part-00000", "part-00001"]);
    directory.run_mrstream("new/out").assert_stdout("a\nb\n");
    directory.assert_no_leaks();
}

#[test]
fn map_only_job_writes_one_part_per_task() {
    let directory = TestDirectory::with_files(&[("in", "b\na\n")]);
    directory.run_mrstream("-R 0 --lines-per-task 1 -o out in").assert_exit_code(0);
    assert_eq!(directory.read_parts("out"), ["b\n", "a\n"]);
}

#[test]
fn existing_output_path_is_rejected() {
    let directory = TestDirectory::with_files(&[("in", "")]);
    directory
        .run_shell("mkdir out; mrstream -m 'touch ran' -o out in")
        .assert_exit_code(2)
        .assert_stderr_contains("already exists")
        .assert_stderr_contains("--overwrite");
    directory.run_mrstream("-o in --overwrite in").assert_exit_code(2).assert_stderr_contains("not a directory");
    assert!(!directory.exists("ran"));
}

#[test]
fn overwrite_replaces_output_only_after_success() {
    let directory = TestDirectory::with_files(&[("old", "old\n"), ("new", "new\n")]);
    directory.run_mrstream("-R 3 -o out old").assert_exit_code(0);
    directory.run_mrstream("-r false -o out --overwrite new").assert_exit_code(1);
    assert_eq!(directory.read_parts("out").concat(), "old\n");
    directory.run_shell("ln -s out link; mrstream -o link/ --overwrite new && test -L link").assert_exit_code(0);
    assert_eq!(directory.read_parts("out"), ["new\n"]);
    directory.assert_no_leaks();
}

#[test]
fn overwrite_refuses_to_delete_unrelated_files_or_inputs() {
    let directory = TestDirectory::with_files(&[
        ("in", "1\n"),
        ("out/part-00000", "old\n"),
        ("notes/part-00000.txt", ""),
        ("deep/part-00000/x", ""),
    ]);
    directory.run_mrstream("-o notes --overwrite in").assert_exit_code(2).assert_stderr_contains("part-00000.txt");
    directory.run_mrstream("-o deep --overwrite in").assert_exit_code(2);
    directory.run_mrstream("-o . --overwrite in").assert_exit_code(2);
    for input in ["out", "< out/part-00000", "link"] {
        directory
            .run_shell(&format!("ln -sf out/part-00000 link; mrstream -o out --overwrite {input}"))
            .assert_exit_code(2)
            .assert_stderr_contains("is an input");
    }
    directory
        .run_mrstream("-r 'touch out/thesis' -o out --overwrite in")
        .assert_exit_code(1)
        .assert_stderr_contains("thesis");
    assert_eq!(directory.list_directory("out"), ["part-00000", "thesis"]);
}

#[test]
fn output_directory_does_not_exist_before_commit() {
    TestDirectory::with_files(&[("in", "")])
        .run_mrstream("-R 2 -j 1 -r 'test ! -e out' -o out in && ls out")
        .assert_stdout("_SUCCESS\npart-00000\npart-00001\n");
}

#[test]
fn stdout_preserves_part_order_when_tasks_finish_in_reverse() {
    let script = "n=$mapreduce_task_partition\nwhile [ $n != 2 ] && [ ! -e done$((n + 1)) ]; do sleep 0.01; done\n\
                  seq $((n * 50000 + 1)) $((n * 50000 + 50000)); touch done$n";
    let directory = TestDirectory::with_files(&[("in", "x\ny\nz\n"), ("late.sh", script)]);
    directory.run_mrstream("-j 3 -R 3 -r late.sh in").assert_stdout(format_number_lines(1..=150_000));
    directory
        .run_shell("rm done*; mrstream -j 3 -R 0 --lines-per-task 1 -m late.sh in")
        .assert_stdout(format_number_lines(1..=150_000));
}

#[test]
fn reducer_output_is_written_verbatim() {
    TestDirectory::with_files(&[("in", "")])
        .run_mrstream(r#"-r "printf 'z\r\n\n\377a'" in"#)
        .assert_stdout(b"z\r\n\n\xffa");
}

#[test]
fn closed_stdout_ends_job_without_error() {
    let directory = TestDirectory::with_files(&[("in", &format_number_lines(1..=300_000))]);
    directory.run_mrstream("-r cat in | head -1").assert_stdout("1\n").assert_stderr_empty();
    directory.run_mrstream("-R 2 -r yes in | head -1").assert_stdout("y\n").assert_stderr_empty();
    directory.run_shell("(yes || true) | mrstream -R 0 -m cat | head -1").assert_stdout("y\n").assert_stderr_empty();
    directory.assert_no_leaks();
}

#[test]
fn only_one_concurrent_job_commits_to_same_output_directory() {
    let directory = TestDirectory::with_files(&[
        ("a", "a\n"),
        ("b", "b\n"),
        ("gate.sh", "touch ready$$; until [ -e go ]; do sleep 0.01; done; cat"),
    ]);
    let jobs = ["a", "b"].map(|input| directory.spawn_mrstream(&format!("-m gate.sh -o out {input}")));
    wait_until("both mappers have started", || {
        directory.list_directory("").iter().filter(|name| name.starts_with("ready")).count() == 2
    });
    directory.write_file("go", "");
    let [output_a, output_b] = jobs.map(|job| job.wait());
    let (expected_part, failed_output) = if output_a.status.success() { ("a\n", output_b) } else { ("b\n", output_a) };
    failed_output.assert_exit_code(1).assert_stderr_contains("already exists");
    assert_eq!(directory.read_parts("out"), [expected_part]);
    directory.assert_no_leaks();
}

#[test]
fn overwrite_keeps_the_mode_of_the_directory() {
    TestDirectory::with_files(&[("in", "a\n")])
        .run_shell(
            "umask 022; mrstream -o out in; chmod 710 out; mrstream -o out --overwrite in; ls -ld out | cut -c1-10",
        )
        .assert_stdout("drwx--x---\n");
}

#[test]
fn text_parts_without_a_final_newline_are_not_joined_on_stdout() {
    let directory = TestDirectory::with_files(&[("in", "a\nb\nc\nd\n")]);
    directory.run_mrstream("-R 2 -r 'head -c -1' in | sort").assert_stdout("a\nb\nc\nd\n");
    directory.run_mrstream("-R 2 -r gzip in | gzip -d | sort").assert_stdout("a\nb\nc\nd\n");
}
