//! Tests of `mrstream check` on jobs with typical student errors, and on correct but unusual jobs.

use crate::support::{CommandOutput, ROOT, TestDirectory};

const WORD_INPUT: &str = "b a c a\na b d\nc a a b\nd\n";
const MEASUREMENT_INPUT: &str = "x 100\nx 90\ny 5\nx 80\ny 40\ny 7\nz 1\n";
const WORD_MAPPER: &str = r#"{ for (i = 1; i <= NF; i++) print $i "\t1" }"#;
const PAIR_MAPPER: &str = r#"{ print $1 "\t" $2 }"#;
const SUM_REDUCER: &str = r#"{ n[$1] += $2 } END { for (k in n) print k "\t" n[k] }"#;
const MEAN_REDUCER: &str = r#"{ s[$1] += $2; n[$1]++ } END { for (k in n) print k "\t" s[k] / n[k] }"#;
const COUNT_REDUCER: &str = r#"{ n[$1]++ } END { for (k in n) print k "\t" n[k] }"#;
const LIST_REDUCER: &str = r#"{ l[$1] = l[$1] "," $2 } END { for (k in l) print k "\t" l[k] }"#;
const TOTAL_REDUCER: &str = "{ n += $2 } END { print n }";

/// Runs `mrstream check` on `input`. `scripts` holds the mapper, combiner and reducer. A script is Python if it starts
/// with `import` and awk otherwise; an empty script is omitted.
fn run_check(input: &str, scripts: [&str; 3], options: &str) -> CommandOutput {
    let directory = TestDirectory::with_files(&[("in", input)]);
    let mut arguments = String::new();
    for (flag, script) in ["m", "c", "r"].into_iter().zip(scripts).filter(|(_, script)| !script.is_empty()) {
        let name = format!("{flag}.{}", if script.starts_with("import") { "py" } else { "awk" });
        directory.write_file(&name, script);
        arguments += &format!("-{flag} {name} ");
    }
    let output = directory.run_mrstream(&format!("check {arguments} {options} in >&2"));
    directory.assert_no_leaks();
    output
}

#[test]
fn detects_incorrect_combiners() {
    for (input, scripts, expected_message) in [
        (MEASUREMENT_INPUT, [PAIR_MAPPER, MEAN_REDUCER, MEAN_REDUCER], "carry (sum, count)"),
        (WORD_INPUT, [WORD_MAPPER, COUNT_REDUCER, COUNT_REDUCER], "not distributive"),
        (WORD_INPUT, [WORD_MAPPER, COUNT_REDUCER, SUM_REDUCER], "run twice"),
        (WORD_INPUT, [WORD_MAPPER, "!seen[$0]++", SUM_REDUCER], "not distributive"),
        (
            MEASUREMENT_INPUT,
            [PAIR_MAPPER, r#"{ n[$1] += $2 * $2 } END { for (k in n) print k "\t" n[k] }"#, SUM_REDUCER],
            "not distributive",
        ),
        (WORD_INPUT, [WORD_MAPPER, r#"{ print toupper($1) "\t" $2 }"#, SUM_REDUCER], "changes keys"),
        (WORD_INPUT, [WORD_MAPPER, r#"{ print $1 "\tcount=" $2 }"#, SUM_REDUCER], "changes the value format"),
        (
            MEASUREMENT_INPUT,
            [PAIR_MAPPER, r#"{ print $0 "\t1" }"#, "NF != 3 { exit 1 } { print }"],
            "changes the value format",
        ),
    ] {
        run_check(input, scripts, "")
            .assert_exit_code(1)
            .assert_stderr_contains("FAULT   combiner")
            .assert_stderr_contains(expected_message);
    }
    run_check(MEASUREMENT_INPUT, [PAIR_MAPPER, MEAN_REDUCER, MEAN_REDUCER], "--no-split")
        .assert_exit_code(1)
        .assert_stderr_contains("carry (sum, count)");
}

#[test]
fn detects_incorrect_reducers() {
    for reducer in [LIST_REDUCER, "!seen[$1]++", r#"{ last[$1] = $2 } END { for (k in last) print k "\t" last[k] }"#] {
        run_check(MEASUREMENT_INPUT, [PAIR_MAPPER, "", reducer], "")
            .assert_exit_code(1)
            .assert_stderr_contains("portability error")
            .assert_stderr_contains("--sort-by '-k1,1 -k2'");
        run_check(MEASUREMENT_INPUT, [PAIR_MAPPER, "", reducer], "--sort-by '-k1,1 -k2'").assert_exit_code(0);
    }
    run_check(WORD_INPUT, [WORD_MAPPER, "", TOTAL_REDUCER], "-R 3")
        .assert_exit_code(1)
        .assert_stderr_contains("FAULT   reducers")
        .assert_stderr_contains("result with multiple reducers");
    run_check(WORD_INPUT, [WORD_MAPPER, "", TOTAL_REDUCER], "")
        .assert_exit_code(0)
        .assert_stderr_contains("note    reducers");
    run_check(WORD_INPUT, [WORD_MAPPER, "", "import os\nprint(os.getpid())"], "")
        .assert_exit_code(1)
        .assert_stderr_contains("the reducer is nondeterministic");
    run_check(WORD_INPUT, [WORD_MAPPER, "", "import sys\nprint(*{line.split()[0] for line in sys.stdin})"], "")
        .assert_exit_code(1)
        .assert_stderr_contains("FAULT   repeatable");
    run_check(WORD_INPUT, [WORD_MAPPER, "", "/^c/ { exit 3 }"], "")
        .assert_exit_code(1)
        .assert_stderr_contains("FAULT   runs")
        .assert_stderr_contains("exit status 3");
}

#[test]
fn detects_incorrect_mappers() {
    let random_mapper =
        "import random, sys\nfor line in sys.stdin:\n    print(line[0], random.randrange(10**9), sep='\\t')";
    for (mapper, expected_message) in [
        (r#"NR > 1 { print $1 "\t" $2 }"#, "depends on the split boundaries"),
        (r#"{ print $1 "\t" NR }"#, "depends on the split boundaries"),
        (r#"{ print $1 "\t" ($2 - last); last = $2 }"#, "depends on the split boundaries"),
        (random_mapper, "the mapper is nondeterministic"),
        ("{ print $1, 1 }", "a space or comma instead of a tab"),
        (r#"{ print $1 "/t" $2 }"#, "prints a mistyped"),
        ("import sys\nfor line in sys.stdin:\n    print((line[0], 1))", "a tuple instead of a tab"),
        (r#"{ print $1, "v" $2 "x" }"#, "FAULT   keys"),
    ] {
        run_check(MEASUREMENT_INPUT, [mapper, "", COUNT_REDUCER.replace("n[$1]++", "n[$1] += 1 + $2").as_str()], "")
            .assert_exit_code(1)
            .assert_stderr_contains(expected_message);
    }
}

#[test]
fn minimizes_counterexample_from_large_input() {
    let input: String = (0..50_000).map(|line| format!("k{} {line}\n", line % 50)).collect();
    let output = run_check(&input, [PAIR_MAPPER, "", LIST_REDUCER], "");
    assert_eq!(
        output.assert_exit_code(1).assert_stderr_contains("a sample of 2,000").stderr.matches("  in:").count(),
        2,
        "{}",
        output.stderr
    );
}

#[test]
fn averaging_combiner_gets_three_record_counterexample() {
    let command = "mrstream check -m map.py -c wrong_combine.py -r reduce.py ../../testdata/mean-temperature/input >&2";
    let output = TestDirectory::new().run_shell(&format!("cd '{ROOT}/examples-scripts/mean-temperature' && {command}"));
    output
        .assert_exit_code(1)
        .assert_stderr_contains("the combiner is incorrect")
        .assert_stderr_contains("carry (sum, count)")
        .assert_stderr_contains("2007→100→1")
        .assert_stderr_contains("2007→90→1")
        .assert_stderr_contains("2007→80→1");
    output
        .assert_stderr_contains("without the combiner:\n          2007→90\n")
        .assert_stderr_contains("with the combiner:\n          2007→87.5\n")
        .assert_stderr_lacks("2006→");
}

#[test]
fn accepts_correct_jobs() {
    let aggregating_mapper = r#"{ for (i = 1; i <= NF; i++) n[$i]++ } END { for (k in n) print k "\t" n[k] }"#;
    run_check(WORD_INPUT, [aggregating_mapper, SUM_REDUCER, SUM_REDUCER], "-R 2").assert_exit_code(0);
    run_check(
        WORD_INPUT,
        ["{ for (i = 1; i < NF; i++) print $i, $(i + 1) }", "", "{ n[$0]++ } END { for (k in n) print k, n[k] }"],
        "",
    )
    .assert_exit_code(0);
    let float_sum_reducer = "import sys\ntotal = 0\nfor line in sys.stdin:\n    total += float(line.split()[1])\nprint('x', total, sep='\\t')";
    run_check("x 0.1\nx 0.2\nx 0.3\nx 1e-3\n", [PAIR_MAPPER, float_sum_reducer, float_sum_reducer], "")
        .assert_exit_code(0);
    for options in ["", "--header repeat"] {
        run_check(
            &format!("name score\n{MEASUREMENT_INPUT}"),
            [r#"NR > 1 { print $1 "\t" $2 }"#, "", SUM_REDUCER],
            options,
        )
        .assert_exit_code(0);
    }
    run_check(MEASUREMENT_INPUT, [r#"{ print $1 "\t" NR }"#, "", SUM_REDUCER], "--no-split").assert_exit_code(0);
    run_check(MEASUREMENT_INPUT, [PAIR_MAPPER, "", ""], "-R 0").assert_exit_code(0);
}

#[test]
fn expect_option_compares_results_by_key() {
    let directory = TestDirectory::with_files(&[
        ("in", "a\t1\nb\t2\nc\t<3>\n"),
        ("good/part-1", "b\t2.0\r\n"),
        ("good/part-2", "c\t<3>\t\na\t1\n"),
        ("bad", "a\t1\nc\t9\nd\t4\n"),
    ]);
    directory.run_mrstream("check --expect good -R 2 in").assert_exit_code(0);
    let output = directory.run_mrstream("check --expect bad --json --junit out.xml in");
    let report: serde_json::Value = serde_json::from_str(&output.assert_exit_code(1).stdout).unwrap();
    let last_rule = report["checks"].as_array().unwrap().last().unwrap();
    let first_lines: Vec<_> =
        last_rule["evidence"].as_array().unwrap().iter().map(|section| section["lines"][0].as_str().unwrap()).collect();
    assert_eq!(
        (report["status"].as_str(), first_lines),
        (Some("failed"), vec!["d→4", "b→2", "expected c→9  but got c→<3>"])
    );
    let xml = directory.read_file("out.xml");
    assert_eq!(roxmltree::Document::parse(&xml).unwrap().root_element().attribute("failures"), Some("1"));
    directory.run_mrstream("check --expect absent in").assert_exit_code(2);
}

#[test]
fn accepts_hadoop_streaming_arguments() {
    let directory = TestDirectory::with_files(&[
        ("in", MEASUREMENT_INPUT),
        ("job/m.awk", PAIR_MAPPER),
        ("job/list.awk", LIST_REDUCER),
        ("job/sum.awk", SUM_REDUCER),
    ]);
    let job = "check -input in -output out -files job/m.awk,job/list.awk,job/sum.awk -mapper m.awk";
    directory.run_mrstream(&format!("{job} -combiner sum.awk -reducer sum.awk")).assert_exit_code(0);
    directory
        .run_mrstream(&format!("{job} -reducer list.awk >&2"))
        .assert_exit_code(1)
        .assert_stderr_contains("stream.num.map.output.key.fields=2");
    assert_eq!(directory.list_directory(""), ["in", "job"]);
}

#[test]
fn detects_missing_output_for_last_key() {
    let script_without_final_flush = r#"NR > 1 && $1 != key { print key "\t" n; n = 0 } { key = $1; n += $2 }"#;
    run_check(WORD_INPUT, [WORD_MAPPER, "", script_without_final_flush], "")
        .assert_exit_code(1)
        .assert_stderr_contains("never prints its last key");
    run_check(WORD_INPUT, [WORD_MAPPER, script_without_final_flush, SUM_REDUCER], "")
        .assert_exit_code(1)
        .assert_stderr_contains("it drops keys");
}

#[test]
fn job_requiring_complete_input_does_not_fail_due_to_sampling() {
    let input: String = (0..3000).map(|id| format!("{id} A\n{id} B\n")).collect();
    run_check(&input, [PAIR_MAPPER, "", "{ n[$1]++ } END { for (k in n) if (n[k] != 2) exit 1 }"], "")
        .assert_exit_code(0)
        .assert_stderr_contains("ok      reducers");
}

#[test]
fn reports_when_rules_cannot_be_checked() {
    run_check(WORD_INPUT, ["{ }", "", SUM_REDUCER], "")
        .assert_exit_code(0)
        .assert_stderr_contains("the rules cannot be checked");
    run_check(WORD_INPUT, [WORD_MAPPER, "", ""], "-r absent.py --json")
        .assert_exit_code(2)
        .assert_stderr_contains("\"status\": \"failed\"");
}

#[test]
fn checks_table_splits_when_hadoop_properties_split_input() {
    let directory = TestDirectory::with_files(&[("in.csv", "name,n\na,1\nb,2\nc,3\n")]);
    directory.run_mrstream("check -input in.csv -mapper 'tail -n +2'").assert_exit_code(0);
    directory
        .run_mrstream("check -input in.csv -mapper 'tail -n +2' -D mapreduce.job.maps=2 >&2")
        .assert_exit_code(1)
        .assert_stderr_contains("FAULT   splits");
}

#[test]
fn reports_newline_within_value() {
    let directory = TestDirectory::with_files(&[("in", "a\t1\nb\t2 High St\nLeeds\nc\t3\n")]);
    assert!(directory.run_mrstream("check -r cat in").assert_exit_code(0).stdout.contains("a newline within a value"));
}
