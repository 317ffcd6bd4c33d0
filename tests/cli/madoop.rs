//! Tests of the madoop shim. The tests in tests/shims compare it with madoop itself.

use crate::support::TestDirectory;

fn create_test_directory() -> TestDirectory {
    TestDirectory::with_files(&[
        ("in/1", "a\t2\na\nb\t1"),
        ("in/_2", "a\t1\n"),
        ("in/empty", ""),
        ("in/sub/x", "x\n"),
        ("my cat.sh", "cat"),
    ])
}

const JOB_ARGUMENTS: &str = "madoop jar x.jar -input in -output out -mapper 'my cat.sh' -reducer 'my cat.sh'";

#[test]
fn partitions_by_md5_with_consecutive_parts_and_no_success_marker() {
    // Modulo 8, the MD5 of "a" is 1, that of "a\n" is 3, and that of "b" is 7.
    let directory = create_test_directory();
    let output = directory.run_mrstream(&format!("{JOB_ARGUMENTS} -numReduceTasks 8"));
    assert!(
        output
            .assert_exit_code(0)
            .assert_stderr_contains("Ignoring non-file: in/sub")
            .stdout
            .ends_with("INFO: Output directory: out\n")
    );
    assert_eq!(directory.list_directory("out"), ["part-00000", "part-00001", "part-00002"]);
    assert_eq!(directory.read_parts("out"), ["a\t1\na\t2\n", "a\n", "b\t1\n"]);
}

#[test]
fn partitioner_command_assigns_partitions() {
    let directory = create_test_directory();
    directory.write_file("p.sh", "awk -v n=$1 '{ print $1 == \"b\" ? 0 : n - 1 }'");
    directory.run_mrstream(&format!("{JOB_ARGUMENTS} -partitioner p.sh")).assert_exit_code(0);
    assert_eq!(directory.read_parts("out"), ["b\t1\n", "a\t1\na\t2\na\n"]);
    for (script, expected_message) in [
        ("sed s/.*/4/", "not a number from 0 to 3"),
        ("echo 0", "no partition number for the line"),
        ("exit 3", "the partitioner failed"),
    ] {
        directory.write_file("p.sh", script);
        directory
            .run_shell(&format!("rm -rf out; mrstream {JOB_ARGUMENTS} -partitioner p.sh"))
            .assert_exit_code(1)
            .assert_stderr_contains(expected_message);
        assert!(!directory.exists("out"));
    }
}

#[test]
fn hadoop_options_are_applied_or_rejected() {
    let directory = create_test_directory();
    directory.write_file("upper.sh", "tr a-z A-Z");
    directory
        .run_mrstream(&format!("{JOB_ARGUMENTS} -D mapreduce.job.reduces=1 -combiner upper.sh -input in/sub"))
        .assert_exit_code(0);
    assert_eq!(directory.read_parts("out"), ["A\t1\nA\t2\nA\nB\t1\nX\n"]);
    directory
        .run_mrstream(&format!("{JOB_ARGUMENTS} -D stream.num.map.output.key.fields=2"))
        .assert_exit_code(1)
        .assert_stderr_contains("madoop does not support");
}

#[test]
fn example_option_creates_runnable_job() {
    let script = "mrstream shims h > /dev/null; PATH=$PWD/h/bin:$PATH; madoop --version | cut -d ' ' -f 1; \
                  $(madoop --example | tail -1) > /dev/null; cat example/output/* | sort | xargs";
    TestDirectory::new().run_shell(script).assert_stdout("Madoop\nBye 1 Goodbye 1 Hadoop 2 Hello 2 World 2\n");
}
