//! Tests of the terminal output of `mrstream trace`. The tests in tests/browser cover its HTML page.

use crate::support::{TestDirectory, format_number_lines};

#[test]
fn key_option_filters_trace_in_native_and_hadoop_dialects() {
    let directory = TestDirectory::with_files(&[("in", "Car\t1\nCart\t2\nCar\t3\n")]);
    for job in [
        "-m cat -r cat in",
        "-input in -mapper cat -reducer cat",
        "-input in -inputformat KeyValueTextInputFormat -reducer cat",
    ] {
        let output = directory.run_mrstream(&format!("trace --key Car {job} | sed -n '/^MAP/,$p' >&2"));
        output
            .assert_exit_code(0)
            .assert_stderr_contains("Car -> [1, 3]")
            .assert_stderr_contains("[reducer 0]\n  Car→1\n  Car→3\n")
            .assert_stderr_lacks("Cart");
    }
    assert_eq!(directory.list_directory(""), ["in"]);
}

#[test]
fn escapes_whitespace_control_characters_and_html() {
    let directory = TestDirectory::with_files(&[("in", "a \tb\rc  \n\x1b[2J<script>\n")]);
    directory
        .run_mrstream("trace --html page.html -R 0 in >&2")
        .assert_exit_code(0)
        .assert_stderr_contains("a →b\\rc··")
        .assert_stderr_contains("\\x1b[2J<script>")
        .assert_stderr_lacks("\x1b");
    assert!(directory.read_file("page.html").contains("\\x1b[2J&lt;script&gt;"));
}

#[test]
fn large_trace_is_truncated_to_terminal_width_with_notice() {
    let directory = TestDirectory::with_files(&[(
        "in",
        &format!("{}\n{}{}", "漢".repeat(200), format_number_lines(1..=5000), "1\n".repeat(100)),
    )]);
    let output = directory.run_shell("COLUMNS=50 mrstream trace --lines-per-task 100 -R 3 -c cat in >&2");
    output
        .assert_exit_code(0)
        .assert_stderr_contains("... 5,091 more")
        .assert_stderr_contains("... and 40 more")
        .assert_stderr_contains("Output truncated");
    assert!(output.stderr.lines().all(|line| console::measure_text_width(line) <= 50), "{}", output.stderr);
}

#[test]
fn failed_job_prints_partial_trace() {
    TestDirectory::with_files(&[("in", "a\t1\n")])
        .run_mrstream("trace -r 'cat; exit 4' in >&2")
        .assert_exit_code(1)
        .assert_stderr_contains("exit status 4")
        .assert_stderr_contains("a -> [1]");
}

#[test]
fn key_option_matches_first_field_of_composite_key() {
    let directory = TestDirectory::with_files(&[("in", "a\tx\t1\nab\ty\t2\n")]);
    let stdout = directory.run_mrstream("trace --key a --key-fields 2 in").stdout;
    assert!(!stdout.contains("(nothing)"), "{stdout}");
}
