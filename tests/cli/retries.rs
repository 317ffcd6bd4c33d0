//! Tests of retries, idle timeouts and orphan processes.

use crate::support::{TestDirectory, format_number_lines, sort_lines};

/// Copies its input and increments a counter, then fails on every attempt except the third.
const FLAKY_SCRIPT: &str =
    "cat; echo reporter:counter:g,runs,1 >&2; case $mapreduce_task_attempt_id in *_2) ;; *) echo junk; exit 1;; esac";

#[test]
fn output_and_counters_come_only_from_successful_attempt() {
    let text = format_number_lines(1..=50_000);
    let directory = TestDirectory::with_files(&[("flaky.sh", FLAKY_SCRIPT), ("in", &text)]);
    let run_job = |options: &str| directory.run_mrstream(&format!("--attempts 3 --report report.json {options}"));
    for memory in ["64K", "1G"] {
        run_job(&format!("-m flaky.sh -r flaky.sh --split-size 100K --memory {memory} in"))
            .assert_stdout(sort_lines(&text))
            .assert_stderr_contains("retrying");
        let names = ["runs", "Map input records", "Failed map tasks", "Launched reduce tasks"];
        assert_eq!(names.map(|name| directory.read_counter(name)), [4, 50_000, 6, 3]);
    }
    run_job("-c flaky.sh in").assert_stdout(sort_lines(&text));
    run_job("-R 0 -m flaky.sh --no-split < in").assert_stdout(&text);
    run_job("-R 0 -m flaky.sh -o out in && cat out/*").assert_stdout(&text);
    directory.run_mrstream("--attempts 2 -m flaky.sh in").assert_exit_code(1).assert_stderr_contains("attempt 2");
    directory.assert_no_leaks();
}

#[test]
fn idle_attempt_times_out_and_is_retried() {
    let directory = TestDirectory::with_files(&[("in", "a\n")]);
    directory
        .run_mrstream("--timeout 300ms -r 'sleep 1000' in")
        .assert_exit_code(1)
        .assert_stderr_contains("timed out")
        .assert_stderr_contains("--timeout");
    directory.run_mrstream("--timeout 2s --attempts 2 -m 'mkdir once && sleep 1000; cat' in").assert_stdout("a\n");
    directory.assert_no_leaks();
}

#[test]
fn active_or_driver_blocked_attempt_does_not_time_out() {
    let directory = TestDirectory::with_files(&[("in", &format_number_lines(1..=25))]);
    let format_slow_job = |loop_body: &str| {
        format!("mrstream --timeout 2 -m 'for i in $(seq 25); do {loop_body}; sleep 0.1; done' in > /dev/null")
    };
    let jobs = [
        format_slow_job("read line"),
        format_slow_job("echo x"),
        format_slow_job("echo reporter:status:alive >&2"),
        "(seq 100000; sleep 2.5) | mrstream --timeout 2 --no-split -m cat > /dev/null".to_owned(),
        "mrstream --timeout 2 -r 'seq 900000' in | (sleep 2.5; cat > /dev/null)".to_owned(),
    ];
    directory
        .run_shell(&format!("{} wait", jobs.map(|job| format!("({job} && echo ok) &")).concat()))
        .assert_stdout("ok\n".repeat(5));
}

#[test]
fn orphan_process_does_not_block_job_completion() {
    let directory = TestDirectory::with_files(&[("in", "a\n")]);
    directory
        .run_mrstream("-m 'sleep 1000 & setsid sleep 1000 & cat' in")
        .assert_stdout("a\n")
        .assert_stderr_contains("background process");
    directory.run_mrstream("-m 'sleep 1000 > /dev/null 2>&1 & cat' in").assert_stdout("a\n").assert_stderr_empty();
    directory.assert_no_leaks();
}

#[test]
fn output_after_child_exit_is_drained_or_fails_job() {
    let directory = TestDirectory::with_files(&[("in", "a\n")]);
    directory.run_mrstream("-r '(sleep 0.2; echo late) & cat' in").assert_stdout("a\nlate\n").assert_stderr_empty();
    directory
        .run_mrstream("-r 'while echo more; do sleep 0.1; done & cat' -o out in")
        .assert_exit_code(1)
        .assert_stderr_contains("still writing");
    assert!(!directory.exists("out"));
    directory.assert_no_leaks();
}

#[test]
fn task_idle_for_one_minute_is_reported_but_not_killed() {
    TestDirectory::with_files(&[("in", "a\n")])
        .run_mrstream("-m 'cat; sleep 70' in")
        .assert_stdout("a\n")
        .assert_stderr_contains("map-0 has been idle for 1m");
}
