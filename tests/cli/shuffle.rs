//! Tests of keys, sort order, partitioning and the combiner.

use crate::support::{TestDirectory, format_number_lines, sort_lines};

#[test]
fn reducer_input_order_matches_c_locale_sort() {
    let directory = TestDirectory::with_files(&[("in", "b\t2\nB\t1\na b\t1\na\t9\na\t10\na\n\né\t1\nb\t2\n")]);
    directory
        .run_shell("LC_ALL=en_US.UTF-8 mrstream -m cat -r cat in")
        .assert_stdout(directory.run_shell("LC_ALL=C sort in").stdout_bytes);
}

#[test]
fn records_sort_by_key_before_value() {
    let directory = TestDirectory::new();
    directory.run_shell(r"printf 'a b,1\na,2\n' | mrstream --separator ,").assert_stdout("a,2\na b,1\n");
    directory.run_shell(r"printf 'a\1\t1\na\t2\n' | mrstream").assert_stdout("a\t2\na\x01\t1\n");
    directory
        .run_shell(r"printf 'b\t1\na\t2\n' | mrstream --separator '\t' --sort-by -k2")
        .assert_stdout("b\t1\na\t2\n");
}

#[test]
fn key_specs_match_sort_command() {
    let directory = TestDirectory::new();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut generate_field = || rng.choice(["", "a", "B", "b", " b", "ab", "10", "9", "-1.5", "  3"]).unwrap();
    directory.write_file(
        "in",
        (0..500)
            .map(|_| format!("{}\t{}\t{}\n", generate_field(), generate_field(), generate_field()))
            .collect::<String>(),
    );
    for specs in
        ["-k2,2nr -k1,1", "-k2", "-k1.2,1.3 -k3,3r", "-k2b,2 -k1,1f", "-n", "-k 3,3n", "-k1.1,2.1r", "-k5,5 -k2,2"]
    {
        let expected = directory.run_shell(&format!("LC_ALL=C sort -t $'\\t' {specs} in")).stdout_bytes;
        directory.run_mrstream(&format!("--header none --sort-by '{specs}' in")).assert_stdout(expected);
    }
}

#[test]
fn numeric_sort_uses_exact_comparison() {
    let ascending = "-inf\n-3\n1e-05\n+2.5\n10\n100000000000000000000000000001\n100000000000000000000000000002\n1e30\n";
    TestDirectory::with_files(&[("in", &sort_lines(ascending))])
        .run_mrstream("--sort-by -k1,1n in")
        .assert_stdout(ascending);
}

#[test]
fn hash_partitioning_matches_hadoop() {
    // With the seed 1, "a" hashes to 128, "b" to 129, and "é" to -1017, whose bytes are signed.
    let directory = TestDirectory::with_files(&[("in", "a\t1\nb\t1\né\t1\n")]);
    directory.run_mrstream("-R 4 -o out in").assert_exit_code(0);
    assert_eq!(directory.read_parts("out"), ["a\t1\n", "b\t1\n", "", "é\t1\n"]);
}

#[test]
fn reducer_runs_on_empty_partition_and_output_is_kept() {
    TestDirectory::with_files(&[("in", "a\n")]).run_mrstream("-R 3 -r 'wc -l' in").assert_stdout("0\n0\n1\n");
}

#[test]
fn auto_reducer_count_equals_slot_count() {
    TestDirectory::with_files(&[("in", "")]).run_mrstream("-R auto -j 3 -r 'echo x' in").assert_stdout("x\nx\nx\n");
}

#[test]
fn total_order_balances_partitions() {
    let directory = TestDirectory::with_files(&[("in", &format_number_lines(1..=100_000))]);
    directory.run_mrstream("-R 4 --total-order --sort-by -k1,1n --memory 300K -o out in").assert_exit_code(0);
    let parts = directory.read_parts("out");
    assert_eq!(parts.concat(), format_number_lines(1..=100_000));
    assert!(parts.iter().all(|part| (20_000..30_000).contains(&part.lines().count())));
}

#[test]
fn total_order_balances_remaining_partitions_despite_hot_key() {
    let directory = TestDirectory::with_files(&[("in", &("0\n".repeat(5000) + &format_number_lines(1..=900)))]);
    directory.run_mrstream("-R 4 --total-order -r 'wc -l' in").assert_stdout("5000\n300\n300\n300\n");
}

#[test]
fn combiner_runs_on_sorted_output_of_each_nonempty_map_task() {
    let directory = TestDirectory::with_files(&[("in/1", "b\t1\na\t1\nb\t1\n"), ("in/2", "c\t1\n"), ("in/3", "")]);
    directory.write_file("combine.sh", "tee seen-$mapreduce_task_partition | awk '{ n[$1] += $2 } END { for (k in n) print k \"\\t\" n[k] }' | sort -r");
    directory.run_mrstream("-c combine.sh -R 2 --report report.json in").assert_stdout("a\t1\nc\t1\nb\t2\n");
    assert_eq!(
        (directory.read_file("seen-0"), directory.read_file("seen-1")),
        ("a\t1\nb\t1\nb\t1\n".into(), "c\t1\n".into())
    );
    assert!(!directory.exists("seen-2"));
    assert_eq!(
        (directory.read_counter("Combine input records"), directory.read_counter("Combine output records")),
        (4, 3)
    );
}

#[test]
fn conflicting_options_are_rejected() {
    let directory = TestDirectory::with_files(&[("in", "a\t1\n")]);
    directory
        .run_mrstream("-c cat --sort-by -k2,2n in")
        .assert_exit_code(2)
        .assert_stderr_contains("the combiner requires");
    directory
        .run_mrstream("-c cat --partition-by -k2,2 -R 2 in")
        .assert_exit_code(2)
        .assert_stderr_contains("the combiner requires");
    directory
        .run_mrstream("--total-order --partition-by -k2,2 -R 2 in")
        .assert_exit_code(2)
        .assert_stderr_contains("cannot keep the groups");
    directory.run_mrstream("-R 0 -r cat in").assert_exit_code(2).assert_stderr_contains("map-only");
    directory.run_mrstream("--sort-by -k0 in").assert_exit_code(2).assert_stderr_contains("field numbers start at 1");
    directory.run_mrstream("--no-split --split-size 1M in").assert_exit_code(2);
}

#[test]
fn parallel_merge_preserves_sort_order() {
    let directory = TestDirectory::new();
    let mut rng = fastrand::Rng::with_seed(1);
    let input: String = (0..400_000).map(|_| format!("{}\t{}\n", rng.u32(..150_000), rng.u8(..3))).collect();
    directory.write_file("in", &input);
    for options in ["-R 1", "-R 2 --total-order", "--checkpoint ck --split-size 100K"] {
        directory
            .run_mrstream(&format!("-j 12 --memory 2M --report report.json {options} in"))
            .assert_stdout(sort_lines(&input));
        assert!(directory.read_counter("Spills") >= 12);
    }
    directory.write_file("reduce.awk", "$1 == 77777 { exit 3 }");
    directory
        .run_shell("echo 77777 >> in; mrstream -j 12 --memory 2M -r reduce.awk in")
        .assert_exit_code(1)
        .assert_stderr_contains("77777");
}

#[test]
fn large_compressed_inputs_are_decoded_in_parallel() {
    let directory = TestDirectory::new();
    directory
        .run_shell("seq 1000000 | gzip -1 > a.gz; seq 1000001 2000000 | gzip -1 > b.gz; seq 0 0 > c")
        .assert_exit_code(0);
    directory
        .run_mrstream("-j 8 -m cat --sort-by -k1,1n --report report.json a.gz b.gz c")
        .assert_stdout(format_number_lines(0..=2_000_000));
    assert!(directory.read_counter("Launched map tasks") > 4);
    directory.run_mrstream("-j 8 -m cat -R 0 c a.gz b.gz").assert_stdout(format_number_lines(0..=2_000_000));
}

#[test]
fn warns_when_sort_order_breaks_required_key_grouping() {
    let directory = TestDirectory::with_files(&[("in", "a\tb\t2\n")]);
    directory
        .run_mrstream("-r cat --key-fields 2 --sort-by -k3,3n in")
        .assert_exit_code(0)
        .assert_stderr_contains("start it with -k1,2");
    directory
        .run_mrstream("-r cat --key-fields 2 --sort-by '-k1,2 -k3,3n' in")
        .assert_exit_code(0)
        .assert_stderr_empty();
    directory.run_mrstream("-r 'head -1' --sort-by -k3,3nr in").assert_exit_code(0).assert_stderr_empty();
    assert!(
        directory
            .run_mrstream("check -r cat --sort-by -k3,3n in")
            .assert_exit_code(0)
            .stdout
            .contains("start it with -k1,1")
    );
}

#[test]
fn separator_accepts_octal_and_unicode_escapes_and_refuses_unknown_ones() {
    let directory = TestDirectory::new();
    for (escape, separator) in
        [(r"\001", "\x01"), (r"\0", "\0"), (r"\x1f", "\x1f"), (r"\u00a7", "§"), (r"\\", "\\"), (r"\", "\\")]
    {
        directory.write_file("in", format!("a{separator}1\na{separator}2\n"));
        directory.run_mrstream(&format!("--separator '{escape}' -r :sum in")).assert_stdout(format!("a{separator}3\n"));
    }
    for escape in [r"\s", r"\x1", r"\400", r"\ud800", r"a\"] {
        directory
            .run_mrstream(&format!("--separator '{escape}' in"))
            .assert_exit_code(2)
            .assert_stderr_contains("invalid escape");
    }
}
