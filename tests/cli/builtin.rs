//! Tests of the built-in reducers.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::{TestDirectory, sort_lines};

#[test]
fn builtin_results_are_independent_of_splits_and_memory() {
    let directory = TestDirectory::new();
    let mut rng = fastrand::Rng::with_seed(7);
    let mut groups = BTreeMap::<String, Vec<i64>>::new();
    let mut input = String::new();
    for _ in 0..20_000 {
        let key_count = rng.choice([3, 5000]).unwrap();
        let (key, value) = (format!("k{}", rng.u32(..key_count)), rng.i64(-50..50));
        input += &format!("{key}\t{value}\n");
        groups.entry(key).or_default().push(value);
    }
    directory.write_file("in", input);
    type Model = fn(&mut Vec<i64>) -> Vec<String>;
    let models: [(&str, Model); 8] = [
        (":sum", |values| vec![values.iter().sum::<i64>().to_string()]),
        (":count", |values| vec![values.len().to_string()]),
        (":min", |values| vec![values.iter().min().unwrap().to_string()]),
        (":max", |values| vec![values.iter().max().unwrap().to_string()]),
        (":mean", |values| vec![(values.iter().sum::<i64>() as f64 / values.len() as f64).to_string()]),
        (":count-distinct", |values| vec![BTreeSet::from_iter(values.iter()).len().to_string()]),
        (":collect", |values| {
            values.sort_by_key(i64::to_string);
            vec![values.iter().map(i64::to_string).collect::<Vec<_>>().join(",")]
        }),
        (":top:3", |values| {
            values.sort();
            values.iter().rev().take(3).map(i64::to_string).collect()
        }),
    ];
    for (name, model) in models {
        let lines = groups
            .iter_mut()
            .flat_map(|(key, values)| model(values).into_iter().map(move |result| format!("{key}\t{result}\n")));
        let expected: String = lines.collect();
        directory.run_mrstream(&format!("-r {name} in")).assert_stdout(&expected);
        directory
            .run_mrstream(&format!("-c {name} -r {name} --split-size 20K --memory 64K in"))
            .assert_stdout(&expected);
        directory
            .run_mrstream(&format!("-m cat -c cat -r {name} -R 3 --total-order --split-size 50K in"))
            .assert_stdout(&expected);
        assert_eq!(sort_lines(&directory.run_mrstream(&format!("-r {name} -R 4 in")).stdout), sort_lines(&expected));
    }
}

#[test]
fn builtin_reducer_aggregates_on_map_side() {
    let directory = TestDirectory::new();
    directory
        .run_shell("seq 10000 | sed 's/^/k\\t/' > in; mrstream -r :mean --report report.json in")
        .assert_stdout("k\t5000.5\n");
    assert_eq!(
        [directory.read_counter("Combine input records"), directory.read_counter("Reduce input records")],
        [10_000, 1]
    );
}

#[test]
fn sum_and_max_use_exact_arithmetic() {
    let directory = TestDirectory::with_files(&[(
        "in",
        "a\t9223372036854775807\na\t9223372036854775807\nb\t0.1\nb\t0.2\nc\t1e40\nc\t 1 \r\n\n  \n\t\n",
    )]);
    let expected = format!("a\t18446744073709551614\nb\t0.3\nc\t1{}1\n", "0".repeat(39));
    directory.run_mrstream("-r :sum in").assert_stdout(&expected);
    directory.run_mrstream("-r :sum --lines-per-task 1 --header none in").assert_stdout(&expected);
    directory
        .run_shell("printf 'k\\t9007199254740993\\nk\\t9007199254740992\\n' | mrstream -r :max")
        .assert_stdout("k\t9007199254740993\n");
}

#[test]
fn non_numeric_value_fails_job_and_is_reported() {
    let directory = TestDirectory::with_files(&[("in", "a\t1\nb\t12 kg\n"), ("bare", "a 1\n"), ("state", "a\t6/2\n")]);
    for name in [":sum", ":min", ":max", ":mean", ":top:2"] {
        directory
            .run_mrstream(&format!("-r {name} -o out in"))
            .assert_exit_code(1)
            .assert_stderr_contains("\"12 kg\"")
            .assert_stderr_contains("key \"b\"");
    }
    directory.run_mrstream("-r :sum bare").assert_exit_code(1).assert_stderr_contains("\"a 1\" has no value");
    directory.run_mrstream("-r :mean state").assert_exit_code(1).assert_stderr_contains("\"6/2\"");
    assert!(!directory.exists("out"));
}

#[test]
fn builtins_respect_separator_key_fields_and_sort_order() {
    let directory = TestDirectory::with_files(&[
        ("in", "x,a,1\nx,a,2\nx,b,5\nx\nx\n"),
        ("scores", "u\t2\tlow\nu\t10\thigh\nu\t9\tnear\n"),
    ]);
    directory.run_mrstream("-r :count --separator , --key-fields 2 in").assert_stdout("x,2\nx,a,2\nx,b,1\n");
    directory.run_mrstream("-r :top:2 scores").assert_stdout("u\t10\thigh\nu\t9\tnear\n");
    directory.run_mrstream("-m 'cut -f1,2' -r :collect --sort-by '-k1,1 -k2,2n' scores").assert_stdout("u\t2,9,10\n");
    directory
        .run_mrstream("-r :count --sort-by -k2,2 scores")
        .assert_exit_code(2)
        .assert_stderr_contains("built-in reducer");
}

#[test]
fn builtin_combiners_and_names_are_validated() {
    let directory = TestDirectory::with_files(&[("in", "a\t1\na\t3\na\t2\n")]);
    for (name, expected) in [(":sum", "a\t6\n"), (":min", "a\t1\n"), (":max", "a\t3\n"), (":top:2", "a\t2\na\t3\n")] {
        directory.run_mrstream(&format!("-c {name} -r cat in")).assert_stdout(expected);
    }
    for name in [":count", ":mean", ":count-distinct", ":collect"] {
        directory
            .run_mrstream(&format!("-c {name} -r cat in"))
            .assert_exit_code(2)
            .assert_stderr_contains("not valid as its input");
    }
    directory.run_mrstream("-c :sum -r :max in").assert_exit_code(2).assert_stderr_contains("would change");
    directory.run_mrstream("-r :summ in").assert_exit_code(2).assert_stderr_contains(":count-distinct");
    directory.run_mrstream("-r :top:0 in").assert_exit_code(2).assert_stderr_contains(":top:10");
    directory.run_mrstream("-m :sum in").assert_exit_code(2).assert_stderr_contains("not a mapper");
    directory.run_mrstream("check -c :sum -r 'uniq -c' in").assert_exit_code(1);
    assert!(directory.run_mrstream("trace -r :mean in").stdout.contains("a -> [1, 2, 3]"));
}
