//! Tests of the failure report, and of the bisection that finds the bad record or key.

use crate::support::{CommandOutput, TestDirectory, format_number_lines};

/// An awk script that exits with status 3 on a line that contains `bad`.
const FAIL_ON_BAD_SCRIPT: &str = "/bad/ { print \"cannot read\", $0 > \"/dev/stderr\"; exit 3 } { print }";

fn generate_input_with_bad_lines(line_count: u32, bad_line_numbers: &[u32]) -> String {
    (1..=line_count)
        .map(|line| if bad_line_numbers.contains(&line) { format!("{line} bad\n") } else { format!("{line}\n") })
        .collect()
}

fn run_reproduction_command(directory: &TestDirectory, output: &CommandOutput) -> CommandOutput {
    directory.run_shell(output.stderr.split_once("To reproduce:\n").unwrap().1)
}

#[test]
fn bisection_preserves_csv_header_and_reports_bad_row_once() {
    let mapper = "import csv, sys\nfor row in csv.DictReader(sys.stdin):\n    print(row['id'], float(row['price']), sep='\\t')\n";
    let rows: String =
        (2..9000).map(|line| format!("{line},{}\n", if line == 5000 { "it's 5%" } else { "1.5" })).collect();
    let directory = TestDirectory::with_files(&[("map.py", mapper), ("orders.csv", &format!("id,price\n{rows}"))]);
    for options in ["", "--header repeat --split-size 10K"] {
        let output = directory.run_mrstream(&format!("-m map.py -r cat -o out {options} orders.csv"));
        output
            .assert_exit_code(1)
            .assert_stderr_contains_once("Traceback")
            .assert_stderr_contains("the mapper failed with exit status 1")
            .assert_stderr_contains("command:   map.py")
            .assert_stderr_contains("rerunning");
        output
            .assert_stderr_contains("orders.csv:5000\n")
            .assert_stderr_contains("5000,it's 5%")
            .assert_stderr_lacks("pipe")
            .assert_stderr_lacks("cancel");
        assert!(output.stderr.lines().next().unwrap().contains("Traceback"));
        run_reproduction_command(&directory, &output)
            .assert_exit_code(1)
            .assert_stderr_contains("could not convert string to float: \"it's 5%\"");
    }
    assert!(!directory.exists("out"));
    directory.assert_no_leaks();
}

#[test]
fn locates_bad_record_in_every_input_type() {
    let text = generate_input_with_bad_lines(700_000, &[654_321]);
    let directory = TestDirectory::with_files(&[
        ("picky.awk", FAIL_ON_BAD_SCRIPT),
        ("in", &text),
        ("crlf", &text.replace('\n', "\r\n")),
        ("d/a", "1\n"),
        ("d/b", "1\nbad\n"),
    ]);
    directory.run_shell("gzip -1k in").assert_exit_code(0);
    for (input, location) in [
        ("in", "in:654321\n"),
        ("--header skip crlf", "crlf:654321\n"),
        ("in.gz", "in.gz:654321\n"),
        ("--no-split in.gz", "in.gz:654321\n"),
        ("< in", "stdin:654321\n"),
        ("--no-split < in", "stdin:654321\n"),
        ("--pack-files d", "d/b:2\n"),
    ] {
        directory
            .run_mrstream(&format!("-j 3 -m picky.awk {input}"))
            .assert_exit_code(1)
            .assert_stderr_contains(location);
    }
}

#[test]
fn line_numbers_include_quoted_newlines() {
    let directory = TestDirectory::with_files(&[
        ("picky.awk", FAIL_ON_BAD_SCRIPT),
        ("t.csv", "id,note\n1,\"a\nb\"\n2,\"c\nbad\"\n3,d\n"),
    ]);
    directory.run_mrstream("-m picky.awk t.csv").assert_exit_code(1).assert_stderr_contains("t.csv:4\n");
}

#[test]
fn locates_first_bad_record_when_script_buffers_all_input() {
    let directory = TestDirectory::with_files(&[("in", &generate_input_with_bad_lines(300_000, &[7, 299_999]))]);
    directory
        .run_mrstream("--no-split -m 'cat > copy; ! grep -q bad copy' in")
        .assert_exit_code(1)
        .assert_stderr_contains("in:7\n");
}

#[test]
fn identical_task_failures_produce_one_report() {
    let directory =
        TestDirectory::with_files(&[("broken.py", "import no_such_module\n"), ("in", &format_number_lines(1..=8))]);
    let output = directory.run_mrstream("-j 4 --lines-per-task 2 -m broken.py in");
    output
        .assert_exit_code(1)
        .assert_stderr_contains_once("ModuleNotFoundError")
        .assert_stderr_contains("fails on any input")
        .assert_stderr_lacks("in:");
    run_reproduction_command(&directory, &output).assert_stderr_contains("ModuleNotFoundError");
}

#[test]
fn failure_on_header_suggests_header_skip() {
    let directory = TestDirectory::with_files(&[("picky.awk", FAIL_ON_BAD_SCRIPT), ("t.csv", "bad,name\n1,a\n2,b\n")]);
    directory
        .run_mrstream("-m picky.awk t.csv")
        .assert_exit_code(1)
        .assert_stderr_contains("t.csv:1 ")
        .assert_stderr_contains("--header skip");
}

#[test]
fn reports_script_that_fails_on_every_record() {
    TestDirectory::with_files(&[("picky.awk", FAIL_ON_BAD_SCRIPT), ("in", "1 bad\n2 bad\n3 bad\n")])
        .run_mrstream("-m picky.awk in")
        .assert_exit_code(1)
        .assert_stderr_contains("in:1 ")
        .assert_stderr_contains("every record");
}

#[test]
fn reports_failure_that_depends_on_earlier_records() {
    let directory = TestDirectory::with_files(&[
        ("unique.awk", "seen[$0]++ { exit 4 }"),
        ("in", &(format_number_lines(1..=5000) + "17\n" + &format_number_lines(6000..=6100))),
    ]);
    let output = directory.run_mrstream("-m unique.awk in");
    output.assert_exit_code(1).assert_stderr_contains("in:5001 (it fails only after");
    run_reproduction_command(&directory, &output).assert_exit_code(4);
}

#[test]
fn reports_no_bad_record_unless_rerun_confirms_it() {
    let directory = TestDirectory::with_files(&[("in", &format_number_lines(1..=1000))]);
    directory
        .run_mrstream("-m \"awk 'NR > 500 { exit 1 }'\" in")
        .assert_exit_code(1)
        .assert_stderr_contains("no single record")
        .assert_stderr_lacks("cause:");
    directory
        .run_mrstream("-m 'cat; test -e once || { touch once; exit 1; }' in")
        .assert_exit_code(1)
        .assert_stderr_contains("in:1-1000")
        .assert_stderr_contains("did not fail again")
        .assert_stderr_lacks("cause:");
}

#[test]
fn bisection_times_out_on_slow_reruns() {
    let directory = TestDirectory::with_files(&[("in", &format_number_lines(1..=1000))]);
    directory
        .run_mrstream("-m 'cat; test -z \"$MRSTREAM_DIAGNOSING\" || sleep 1000; exit 1' in")
        .assert_exit_code(1)
        .assert_stderr_contains("in:1-1000")
        .assert_stderr_contains("within 5 seconds");
    directory.assert_no_leaks();
}

#[test]
fn reducer_and_combiner_failures_report_failing_key() {
    let text = (0..30_000)
        .map(|index| format!("k{}\t{}\n", index % 999, if index == 20_000 { "bad" } else { "1" }))
        .collect::<String>();
    let directory = TestDirectory::with_files(&[("picky.awk", FAIL_ON_BAD_SCRIPT), ("in", &text)]);
    for (options, role) in [
        ("-r picky.awk", "reducer"),
        ("-r picky.awk -R 3 --memory 64K", "reducer"),
        ("-m cat -c picky.awk", "combiner"),
    ] {
        let output = directory.run_mrstream(&format!("{options} -o out in"));
        output
            .assert_exit_code(1)
            .assert_stderr_contains(&format!("the {role} failed with exit status 3"))
            .assert_stderr_contains("key \"k20\"\n             k20\tbad\n")
            .assert_stderr_lacks("mapper");
        run_reproduction_command(&directory, &output).assert_exit_code(3);
    }
}

#[test]
fn reruns_set_diagnosing_variable_and_discard_output_and_counters() {
    let directory = TestDirectory::with_files(&[("picky.awk", FAIL_ON_BAD_SCRIPT), ("in", "1\nbad\n")]);
    directory.write_file("m.sh", "echo ${MRSTREAM_DIAGNOSING-real} >> log; echo out$MRSTREAM_DIAGNOSING; echo reporter:counter:g,n,1 >&2; awk -f picky.awk");
    let output = directory.run_mrstream("-R 0 -m m.sh --report report.json --assume-hermetic in");
    assert!(!output.assert_exit_code(1).stdout.contains("out1") && directory.read_report()["counters"]["g"].is_null());
    directory.run_shell("uniq log").assert_stdout("real\n1\n");
    for option in ["--no-diagnose", "--attempts 1"] {
        directory
            .run_shell(&format!("rm log; mrstream {option} -m m.sh in"))
            .assert_exit_code(1)
            .assert_stderr_contains("in:1-2")
            .assert_stderr_lacks("rerunning");
        assert_eq!(directory.read_file("log"), "real\n");
    }
}

#[test]
fn reports_failure_on_empty_input() {
    TestDirectory::with_files(&[("in", "")])
        .run_mrstream("-r 'read line' in")
        .assert_exit_code(1)
        .assert_stderr_contains("no records")
        .assert_stderr_lacks("any input");
}

#[test]
fn termination_by_signal_reports_likely_cause() {
    let directory = TestDirectory::with_files(&[("in", "1\n")]);
    directory
        .run_mrstream("-m 'kill -KILL $$' in")
        .assert_exit_code(1)
        .assert_stderr_contains("signal 9 (SIGKILL)")
        .assert_stderr_contains("out of memory");
    directory
        .run_mrstream("-r 'kill -SEGV $$' in")
        .assert_exit_code(1)
        .assert_stderr_contains("signal 11 (SIGSEGV)")
        .assert_stderr_contains("segmentation fault");
}

#[test]
fn reproduction_command_sets_required_environment_variables() {
    let directory = TestDirectory::with_files(&[
        (
            "m.sh",
            "test \"$K\" = 'a b' || exit\r\ntest -n \"$map_input_file\" || exit\r\ngrep -q x && exit 5\r\ntrue\r\n",
        ),
        ("in", "1\n-x\x1b[2J\n"),
    ]);
    let output = directory.run_mrstream("--env 'K=a b' -m m.sh in");
    output.assert_exit_code(1).assert_stderr_contains("-x\\x1b[2J").assert_stderr_lacks("\x1b");
    run_reproduction_command(&directory, &output).assert_exit_code(5);
}

#[test]
fn bad_records_are_skipped_saved_and_counted() {
    let bad_line_numbers = [1, 2, 777, 20_001, 30_000];
    let directory = TestDirectory::with_files(&[
        ("picky.awk", FAIL_ON_BAD_SCRIPT),
        ("in", &generate_input_with_bad_lines(30_000, &bad_line_numbers)),
    ]);
    let expected_output: String =
        (1..=30_000).filter(|line| !bad_line_numbers.contains(line)).map(|line| format!("{line}\n")).collect();
    let expected_rejected = bad_line_numbers.map(|line| format!("in:{line}\t{line} bad\n")).concat();
    directory
        .run_mrstream("-m picky.awk --skip-bad-records 5 --sort-by -n --memory 64K -o out --report report.json in")
        .assert_exit_code(0)
        .assert_stderr_contains("skipped 5 records");
    assert_eq!(
        (directory.read_parts("out").concat(), directory.read_file("out/_rejected")),
        (expected_output.clone(), expected_rejected)
    );
    assert_eq!((directory.read_counter("Rejected records"), directory.read_counter("Map output records")), (5, 29_995));
    directory
        .run_mrstream("-m picky.awk --skip-bad-records 5 -R 0 --split-size 50K < in")
        .assert_stdout(&expected_output)
        .assert_stderr_contains("stdin:777\t777 bad");
    directory
        .run_mrstream("-m picky.awk --skip-bad-records 4 -o more in")
        .assert_exit_code(1)
        .assert_stderr_contains("exceeds --skip-bad-records=4")
        .assert_stderr_contains("in:30000");
    assert!(!directory.exists("more"));
}

#[test]
fn skip_bad_records_handles_headers_and_stateful_mappers() {
    let directory = TestDirectory::with_files(&[
        ("picky.awk", FAIL_ON_BAD_SCRIPT),
        ("t.csv", "bad,name\n1,a\nbad,b\n3,c\n"),
        ("u.csv", "id\n1\nbad\n"),
        ("in", "1\n2\n1\n3\n2\n"),
    ]);
    directory
        .run_mrstream("-m picky.awk --skip-bad-records 9 t.csv")
        .assert_stdout("1,a\n3,c\n")
        .assert_stderr_contains("t.csv:1\t")
        .assert_stderr_contains("t.csv:3\t");
    directory
        .run_mrstream("-m 'tail -n +2 | picky.awk' --skip-bad-records 9 u.csv")
        .assert_stdout("1\n")
        .assert_stderr_contains("u.csv:3\t");
    directory
        .run_mrstream("-m \"awk 'seen[\\$0]++ { exit 1 } 1'\" --skip-bad-records 9 in")
        .assert_stdout("1\n2\n3\n")
        .assert_stderr_contains("in:3\t")
        .assert_stderr_contains("in:5\t");
    directory
        .run_mrstream("-m 'awk \"NR > 1 { exit 1 }\"' --skip-bad-records 9 u.csv")
        .assert_exit_code(1)
        .assert_stderr_contains("every record");
    directory
        .run_mrstream("-m false --skip-bad-records 9 in")
        .assert_exit_code(1)
        .assert_stderr_contains("fails on any input");
}

#[test]
fn locates_failing_key_after_consumed_spills_are_deleted() {
    let directory = TestDirectory::with_files(&[("picky.awk", FAIL_ON_BAD_SCRIPT)]);
    let input = "(seq -f '%0199.0f' 700000; printf '%0199d\\tbad\\n' 650000)";
    let reducer = "'test -n \"$MRSTREAM_DIAGNOSING\" || trap \"du -sm $TMPDIR > left\" EXIT; picky.awk > /dev/null'";
    directory
        .run_shell(&format!("{input} | mrstream --memory 50M -r {reducer}"))
        .assert_exit_code(1)
        .assert_stderr_contains("0650000\"\n");
    assert!(
        directory.read_file("left").split('\t').next().unwrap().parse::<u32>().unwrap() < 110,
        "140 MB were spilled"
    );
}

#[test]
fn skipping_a_record_does_not_join_the_lines_of_packed_files() {
    TestDirectory::with_files(&[("in/1", "a\nBAD\nb"), ("in/2", "c\n")])
        .run_mrstream("--raw --pack-files --skip-bad-records 1 -m \"awk '/BAD/ { exit 1 } 1'\" in")
        .assert_stdout("a\nb\nc\n");
}
