//! Tests of the documented limits, and of memory and file descriptor usage.

use crate::support::{BINARY, TestDirectory, format_number_lines, sort_lines};

/// A reducer option that prints the input line count, then the peak RSS in KiB of its parent process (the driver).
const PEAK_MEMORY_REDUCER: &str = r#"-r 'wc -l; awk "/VmHWM/ { print \$2 }" /proc/$PPID/status; true'"#;

fn assert_peak_memory(directory: &TestDirectory, script: &str, expected_line_count: u64, max_mib: u64) {
    let output = directory.run_shell(script);
    let measurements: Vec<u64> = output.assert_exit_code(0).stdout.lines().map(|line| line.parse().unwrap()).collect();
    assert!(
        measurements[0] == expected_line_count && measurements[1] < max_mib << 10,
        "{measurements:?} from {script}"
    );
}

#[test]
fn peak_memory_stays_within_budget() {
    let directory = TestDirectory::new();
    for (options, line_format) in
        [("-j 2", "%.0f"), ("-j 2", "same-key\t%040.0f"), ("-j 32 -m cat -c cat --sort-by -k1,1r", "%040.0f")]
    {
        let job = format!("seq -f '{line_format}' 2000000 | mrstream --memory 8M {options} {PEAK_MEMORY_REDUCER}");
        assert_peak_memory(&directory, &job, 2_000_000, 8 + 32);
    }
}

#[test]
fn record_may_exceed_memory_budget() {
    let directory = TestDirectory::new();
    directory.run_shell("(echo b; head -c 100000000 /dev/zero | tr '\\0' a; echo; echo c) > in").assert_exit_code(0);
    directory
        .run_mrstream("--memory 16M -m cat -r cat in | uniq -w 1 -c | cut -c 1-9 | xargs")
        .assert_stdout("1 a 1 b 1 c\n");
    assert_peak_memory(
        &directory,
        &format!("mrstream --memory 16M -m cat {PEAK_MEMORY_REDUCER} in"),
        3,
        16 + 32 + 3 * 96,
    );
}

#[test]
fn record_exceeding_max_record_fails_job_with_bounded_memory() {
    let directory = TestDirectory::with_files(&[("in", "short\nlonger line\n")]);
    directory
        .run_shell("ulimit -v 1000000; mrstream /dev/zero")
        .assert_exit_code(1)
        .assert_stderr_contains("/dev/zero has a record longer than 256")
        .assert_stderr_contains("--max-record");
    directory
        .run_mrstream("--max-record 1M -m 'cat /dev/zero' in")
        .assert_exit_code(1)
        .assert_stderr_contains("the output of the mapper (map-0, in)")
        .assert_stderr_contains("--max-record");
    directory
        .run_mrstream("--max-record 10 -m cat in")
        .assert_exit_code(1)
        .assert_stderr_contains("in has a record longer");
    directory.run_mrstream("--max-record 11 -m cat in").assert_exit_code(0);
}

#[test]
fn reducer_count_is_limited_to_100000() {
    let directory = TestDirectory::with_files(&[("in", &format_number_lines(1..=1000))]);
    directory.run_mrstream("-R 100001 in").assert_exit_code(2).assert_stderr_contains("100,000");
    directory.run_mrstream("-R 100000 in | LC_ALL=C sort").assert_stdout(sort_lines(&format_number_lines(1..=1000)));
}

#[test]
fn distinct_counters_are_limited_to_10000() {
    let directory = TestDirectory::with_files(&[("in", "")]);
    let format_mapper_option = |counter_count: &str| {
        format!("-m 'seq -f reporter:counter:g,n$mapreduce_task_partition-%.0f,1 {counter_count} >&2'")
    };
    directory.run_mrstream(&format!("{} in", format_mapper_option("10000"))).assert_exit_code(0);
    directory
        .run_mrstream(&format!("{} in", format_mapper_option("inf")))
        .assert_exit_code(1)
        .assert_stderr_contains("10,000 distinct counters");
    directory
        .run_mrstream(&format!("{} in in", format_mapper_option("5001")))
        .assert_exit_code(1)
        .assert_stderr_contains("10,000 distinct counters");
}

#[test]
fn large_stderr_uses_bounded_memory_and_console_output() {
    let directory = TestDirectory::with_files(&[("in", "a\n")]);
    for generator_command in ["yes noise", "cat /dev/zero"] {
        let job =
            format!("mrstream -m '{generator_command} | head -c 1000000000 >&2; cat' {PEAK_MEMORY_REDUCER} in 2> log");
        assert_peak_memory(&directory, &job, 1, 32);
        assert!(directory.read_file("log").len() < 100_000);
    }
    directory
        .run_mrstream("--no-diagnose -m 'seq 5000000 >&2; exit 1' in")
        .assert_exit_code(1)
        .assert_stderr_contains("] 5000000\n");
}

#[test]
fn reads_100000_files_with_256_file_descriptors() {
    let directory = TestDirectory::new();
    directory.run_shell("mkdir d && seq 100000 | split -l 1 -a 5 - d/").assert_exit_code(0);
    directory.run_shell("ulimit -n 256; mrstream -q -j 64 --pack-files -m cat -r 'wc -l' d").assert_stdout("100000\n");
    directory.run_shell("ulimit -n 256; mrstream -R 0 d").assert_stdout(format_number_lines(1..=100_000));
}

#[test]
fn many_slots_work_for_unprivileged_user_with_256_file_descriptors() {
    let directory = TestDirectory::with_files(&[("in", &format_number_lines(1..=200_000))]);
    let setpriv_prefix =
        if rustix::process::geteuid().is_root() { "setpriv --reuid=65534 --regid=65534 --clear-groups" } else { "" };
    let job = "./mrstream -j 64 -R 100 --split-size 8K --memory 1M -m cat -c cat -r cat -o out in";
    directory
        .run_shell(&format!("cp '{BINARY}' . && chmod -R a+rwX .. && ulimit -n 256 && {setpriv_prefix} {job}"))
        .assert_exit_code(0)
        .assert_stderr_contains("ulimit -n");
    assert_eq!(sort_lines(&directory.read_parts("out").concat()), sort_lines(&format_number_lines(1..=200_000)));
}
