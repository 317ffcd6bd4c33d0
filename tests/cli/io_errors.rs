//! Tests of I/O errors, corrupt spills and inputs modified during a job. A test that needs strace or a mount
//! namespace is skipped if that is unavailable, except in CI, where it fails.

use crate::support::{TestDirectory, format_number_lines};

fn create_test_directory() -> TestDirectory {
    TestDirectory::with_files(&[("in", &format_number_lines(1..=100_000))])
}

fn is_supported(directory: &TestDirectory, probe_command: &str) -> bool {
    let succeeded = directory.run_shell(probe_command).status.success();
    assert!(succeeded || std::env::var_os("CI").is_none(), "CI must be able to run: {probe_command}");
    succeeded
}

#[test]
fn full_disk_error_includes_path() {
    let directory = create_test_directory();
    if !is_supported(&directory, "mkdir small && unshare -Urm mount -t tmpfs x small") {
        return;
    }
    let run_on_small_disk = |job: &str| {
        directory.run_shell(&format!(
            "unshare -Urm sh -c 'mount -t tmpfs -o size=64k x small; {job}; s=$?; ls -A small; exit $s'"
        ))
    };
    for job in ["mrstream --memory 64K --tmp-dir small -o out in", "mrstream --tmp-dir small -o out < in"] {
        assert_eq!(
            run_on_small_disk(job)
                .assert_exit_code(1)
                .assert_stderr_contains("work/small/")
                .assert_stderr_contains("No space left")
                .assert_stderr_contains("--tmp-dir")
                .stdout,
            ""
        );
    }
    assert_eq!(
        run_on_small_disk("mrstream -r cat -o small/out in")
            .assert_exit_code(1)
            .assert_stderr_contains("small/out: No space left")
            .stdout,
        ""
    );
    directory.assert_no_leaks();
}

#[test]
fn write_error_fails_job() {
    let directory = create_test_directory();
    directory
        .run_mrstream("-r cat in > /dev/full")
        .assert_exit_code(1)
        .assert_stderr_contains("cannot write to stdout: No space left");
    directory
        .run_shell("ulimit -f 100; mrstream -o out in")
        .assert_exit_code(1)
        .assert_stderr_contains("File too large");
    directory
        .run_shell("ulimit -f 10; mrstream --memory 500K -o out in")
        .assert_exit_code(1)
        .assert_stderr_contains("--tmp-dir");
    directory
        .run_mrstream("--tmp-dir absent in")
        .assert_exit_code(2)
        .assert_stderr_contains("absent")
        .assert_stderr_contains("--tmp-dir");
    assert!(!directory.exists("out"));
    directory.assert_no_leaks();
}

#[test]
fn fsync_or_rename_error_fails_job_and_preserves_old_output() {
    let directory = create_test_directory();
    if !is_supported(&directory, "strace -o /dev/null true") {
        return;
    }
    directory.write_file("old/part-00000", "old\n");
    // The last injection fails only the fsync of the parent directory, which follows the rename.
    for injection_options in [
        "-e inject=fsync:error=EIO",
        "-e inject=/^rename:error=EIO",
        "-e inject=renameat2:error=EIO",
        "-P \"$PWD\" -e inject=fsync:error=EIO",
    ] {
        for output in ["new", "old --overwrite"] {
            directory
                .run_shell(&format!("strace -f -qq -o /dev/null {injection_options} mrstream -o {output} in"))
                .assert_exit_code(1)
                .assert_stderr_contains("Input/output error");
        }
        assert_eq!((directory.exists("new"), directory.read_parts("old")), (false, vec!["old\n".to_owned()]));
    }
    // EINVAL from renameat2 simulates NFS, which does not support rename flags.
    directory
        .run_shell(
            "strace -f -qq -o /dev/null -e inject=renameat2:error=EINVAL mrstream -r 'wc -l' -o old --overwrite in",
        )
        .assert_exit_code(0);
    assert_eq!(
        (directory.list_directory(""), directory.read_parts("old")),
        (vec!["in".to_owned(), "old".to_owned()], vec!["100000\n".to_owned()])
    );
}

#[test]
fn corrupt_spill_fails_checksum() {
    let directory = create_test_directory();
    directory.write_file("last", "");
    for corrupt_command in [
        "printf X | dd of=$f bs=1 seek=500 conv=notrunc status=none",
        "printf X | dd of=$f bs=1 seek=2 conv=notrunc status=none",
        "truncate -s 900 $f",
    ] {
        directory.write_file(
            "m.sh",
            format!("cat; case $map_input_file in *last) f=$(ls $TMPDIR/.mrstream*/spill-0); {corrupt_command};; esac"),
        );
        directory
            .run_mrstream("-j 1 --memory 500K -m m.sh -o out in last")
            .assert_exit_code(1)
            .assert_stderr_contains("checksum does not match");
    }
    assert!(!directory.exists("out"));
}

#[test]
fn input_modification_other_than_append_fails_job() {
    for (modify_command, expected_message) in
        [("truncate -s 9 in", "shrank"), ("rm -f in", "vanished"), ("cp in new; mv new in", "was replaced")]
    {
        for options in ["--no-split", "--split-size 100K"] {
            let directory = create_test_directory();
            directory
                .run_mrstream(&format!("-j 1 {options} -m '{modify_command}; cat' -o out in"))
                .assert_exit_code(1)
                .assert_stderr_contains(expected_message);
            assert!(!directory.exists("out"));
        }
    }
    create_test_directory()
        .run_mrstream("-j 1 --split-size 100K -m 'echo more >> in; cat' -r 'wc -l' in")
        .assert_stdout("100000\n");
}
