//! Tests that a default job gives the unsplit result, and that it splits the inputs that it can. `SPLIT_CASES` sets the
//! number of random cases (default 40).

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{TestDirectory, format_number_lines, sort_lines};

/// A preamble with its header line, and the number of their lines.
const HEADERS: &[(&str, usize)] = &[
    ("", 0),
    ("city,2023,2024\n", 1),
    ("Sales report\ncity,a,b\n", 2),
    ("##format=1\n##source=x\n#city,a,b\n", 3),
    ("Report\n\nExported today\n\ncity,a,b\n", 5),
];

/// Mappers whose output for a record depends only on it and the header. `SKIP` is the number of header lines.
const STATELESS_MAPPERS: &[&str] = &[
    "awk -F, 'NR > SKIP { print $1 \"\\t\" $2 }'",
    "awk -F, 'NR == SKIP { name = $2 } NR > SKIP { print name $1 \"\\t1\" }'",
    "awk -F, 'NR > SKIP && $2 % 3 == 0 { print $1 \"\\t\" $3; print \"all\\t1\" }'",
    "tail -n +$((SKIP + 1)) | cut -d, -f1,2 | tr , '\\t'",
    "awk '{ print \"length\\t\" length($0) }'",
];

const STATEFUL_MAPPERS: &[&str] = &[
    "awk -F, '{ print $1 \"\\t\" NR }'",
    "awk -F, '!seen[$1]++ { print $1 \"\\t1\" }'",
    "awk -F, '{ print $1 \"\\t\" $2 - previous; previous = $2 }'",
    "awk 'NR % 4 == 2 { print \"row\\t\" length($0) }'",
    "awk 'NR <= 20000 { print \"row\\t1\" }'",
    "head -n 30000 | awk '{ print \"row\\t1\" }'",
    "awk -F, '$2 % 9973 == 0 { section++ } { print section + 0 \"\\t1\" }'",
    "awk -F, '$3 + 0 > max { max = $3 + 0 } END { print \"max\\t\" max }'",
    "awk -F, '{ rows[NR] = $1; total += $3 } END { for (i = 1; i <= NR; i++) print rows[i] \"\\t\" (i % 9001 ? 1 : total) }'",
    "awk '{ print \"row\\t1\" } END { print \"files\\t1\" }'",
];

/// Reads CSV records that may have quoted newlines.
const CSV_MAPPER: &str = "import csv, sys
for index, row in enumerate(csv.reader(sys.stdin)):
    if index >= int(sys.argv[1]):
        print(row[0], len(row[3]), sep='\\t')
";

fn generate_rows(rng: &mut Rng, has_multiline_records: bool) -> String {
    let mut rows = String::new();
    let size = rng.usize(1_300_000..2_500_000);
    let mut index = 0;
    while rows.len() < size {
        index += 1;
        let text = if has_multiline_records && rng.bool() { "\"one\ntwo, \"\"three\"\"\"" } else { "text" };
        rows += &format!("city{},{index},{},{text}\n", rng.u32(..50), rng.u32(..1000));
    }
    rows
}

fn read_decision(directory: &TestDirectory) -> Value {
    directory.read_report()["splits"][0].clone()
}

#[test]
fn random_jobs_give_the_unsplit_result_and_stateless_mappers_are_split() {
    let case_count = std::env::var("SPLIT_CASES").map_or(40, |case_count| case_count.parse().unwrap());
    for seed in 0..case_count {
        let mut rng = Rng::with_seed(seed);
        let (header, header_line_count) = *rng.choice(HEADERS).unwrap();
        let has_multiline_records = rng.u8(..5) == 0;
        let is_stateless = has_multiline_records || rng.bool();
        let mapper = match (has_multiline_records, is_stateless) {
            (true, _) => "python3 rows.py SKIP",
            (_, true) => rng.choice(STATELESS_MAPPERS).unwrap(),
            _ => rng.choice(STATEFUL_MAPPERS).unwrap(),
        };
        let mapper = mapper.replace("SKIP", &header_line_count.to_string());
        let text = format!("{header}{}", generate_rows(&mut rng, has_multiline_records));
        let directory = TestDirectory::with_files(&[("in.csv", &text), ("rows.py", CSV_MAPPER), ("map.sh", &mapper)]);
        let input = *rng.choice(&["in.csv", "--format csv < in.csv", "in.csv.gz", "--checkpoint ck in.csv"]).unwrap();
        let (options, expected_filter) = *rng
            .choice(&[
                ("-R 0", "cat"),
                ("--memory 1M", "LC_ALL=C sort"),
                ("-r :sum", "awk -F'\\t' '{ sums[$1] += $2 } END { for (key in sums) printf \"%s\\t%.0f\\n\", key, sums[key] }' | LC_ALL=C sort"),
            ])
            .unwrap();
        let job = format!("-j {} -m map.sh {options} --report report.json {input}", rng.u8(2..=5));
        let expected = directory.run_shell(&format!("gzip -1k in.csv; bash map.sh < in.csv | {expected_filter}"));
        let actual = directory.run_mrstream(&job);
        let description = format!("seed {seed}: {job}; {mapper}; {}", actual.stderr);
        assert!(actual.status.success() && actual.stdout == expected.stdout, "{description}");
        assert!(!is_stateless || read_decision(&directory)["split"] == true, "{description}");
        directory.assert_no_leaks();
    }
}

fn create_table_directory() -> TestDirectory {
    let rows: String = (1..=200_000).map(|index| format!("city{},{index}\n", index % 7)).collect();
    TestDirectory::with_files(&[("t.txt", &format!("city,2024\n{rows}"))])
}

#[test]
fn report_lists_header_line_count_and_counters_exclude_repeated_headers() {
    let directory = create_table_directory();
    for job in ["-m 'tail -n +2' t.txt", "hadoop -mapper 'tail -n +2' -input t.txt -output out"] {
        directory.run_mrstream(&format!("{job} --jobs 3 --report report.json")).assert_exit_code(0);
        assert_eq!(
            read_decision(&directory),
            json!({"input": "t.txt", "split": true, "header_lines": 1, "reason": null})
        );
        assert_eq!(directory.read_counter("Launched map tasks"), 3);
        assert_eq!(directory.read_counter("Map input records"), 200_001);
    }
}

#[test]
fn aggregating_mapper_input_is_split_only_with_sum_reducer_and_integer_values() {
    let directory = create_table_directory();
    for (increment, reducer, is_split) in [("1", ":sum", true), ("1", ":max", false), ("0.5", ":sum", false)] {
        directory.write_file(
            "m.awk",
            format!(
                "BEGIN {{ FS = \",\" }} NR > 1 {{ n[$1] += {increment} }} END {{ for (k in n) print k \"\\t\" n[k] }}"
            ),
        );
        let expected = directory.run_mrstream(&format!("-m m.awk -r {reducer} --no-split t.txt"));
        directory
            .run_mrstream(&format!("-j 2 -m m.awk -r {reducer} --report report.json t.txt"))
            .assert_stdout(&expected.stdout);
        assert_eq!(read_decision(&directory)["split"], is_split, "{increment} {reducer}");
    }
}

#[test]
fn buffering_mapper_input_is_not_split_with_sum_reducer() {
    let directory = create_table_directory();
    directory.write_file(
        "m.py",
        "import sys\nrows = [line.split(',') for line in sys.stdin][1:]\nprint('rows', len(rows), sep='\\t')\n",
    );
    directory
        .run_mrstream("-j 2 -m m.py -r :sum t.txt")
        .assert_stdout("rows\t200000\n")
        .assert_stderr_contains("buffers its input in memory");
}

#[test]
fn validation_does_not_append_to_log_or_disable_splitting() {
    let directory = create_table_directory();
    directory.run_mrstream("-j 2 -m 'echo started >> log; tail -n +2' -r 'wc -l' t.txt").assert_stdout("200000\n");
    assert_eq!(directory.read_file("log"), "started\nstarted\n");
}

#[test]
fn late_side_effect_triggers_unsplit_rerun_without_duplicate_output() {
    let directory = create_table_directory();
    directory.write_file("m.awk", "/,150001$/ { print > \"rejects\"; next } { print }");
    let expected = directory.read_file("t.txt").replace("city5,150001\n", "");
    for options in ["t.txt", "< t.txt", "--checkpoint ck t.txt", "-o out t.txt && cat out/part-*"] {
        directory
            .run_mrstream(&format!("-j 4 -R 0 -m m.awk --report report.json {options}"))
            .assert_stdout(&expected)
            .assert_stderr_contains("writes rejects");
        assert_eq!(directory.read_counter("Map input records"), 200_001);
        assert_eq!(directory.read_file("rejects"), "city5,150001\n");
    }
    directory.run_mrstream("-j 4 --memory 1M -m m.awk t.txt").assert_stdout(sort_lines(&expected));
}

#[test]
fn validation_failure_after_append_fails_job_and_suggests_no_split_flag() {
    let directory = create_table_directory();
    directory.write_file("m.sh", "echo started >> log; awk '/,150001$/ { print > \"rejects\" } { print }'");
    directory
        .run_mrstream("-j 2 -m m.sh t.txt")
        .assert_exit_code(1)
        .assert_stderr_contains("appends to log")
        .assert_stderr_contains("--no-split");
    assert!(!directory.exists("rejects"));
}

#[test]
fn fasta_sections_with_identical_records_keep_their_keys() {
    let sections: String =
        (0..3).map(|index| format!(">chr{index}\n{}", "ACGTACGTACGTACGTACGT\n".repeat(24_000))).collect();
    let directory = TestDirectory::with_files(&[
        ("g.fasta", &sections),
        ("m.awk", "/^>/ { name = $1; next } name { print name \"\\t1\" }"),
    ]);
    let expected = ">chr0\t24000\n>chr1\t24000\n>chr2\t24000\n";
    directory.run_mrstream("-j 2 -m m.awk -r :sum g.fasta").assert_stdout(expected);
    directory
        .run_mrstream("-m m.awk -r :sum --record-prefix '>' --lines-per-task 1 --report report.json g.fasta")
        .assert_stdout(expected);
    assert_eq!(directory.read_counter("Launched map tasks"), 3);
}

#[test]
fn lines_per_record_option_enables_splitting_of_fastq_input() {
    let reads: String = (0..40_001).map(|index| format!("@read{index}\nACGTACGTACGT\n+\nIIIIIIIIIIII\n")).collect();
    let directory = TestDirectory::with_files(&[("r.fastq", &reads), ("m.awk", "NR % 4 == 2 { print $0 \"\\t1\" }")]);
    for (options, is_split) in [("", false), ("--lines-per-record 4", true)] {
        directory
            .run_mrstream(&format!("-j 3 -m m.awk -r :sum {options} --report report.json r.fastq"))
            .assert_stdout("ACGTACGTACGT\t40001\n");
        assert_eq!(read_decision(&directory)["split"], is_split);
    }
}

#[test]
fn explicit_split_options_repeat_header_found_by_validation() {
    let directory = TestDirectory::with_files(&[("t", &format!("id1\n{}", format_number_lines(1..=9000)))]);
    for job in ["--lines-per-task 1000 t", "--split-size 5K t", "--split-size 5K < t"] {
        directory.run_mrstream(&format!("-m 'tail -n +2' -r 'wc -l' {job}")).assert_stdout("9000\n");
    }
    directory
        .run_mrstream("hadoop -D mapreduce.job.maps=4 -mapper 'tail -n +2' -input t -output out")
        .assert_exit_code(0);
    assert_eq!(directory.read_parts("out")[0].lines().count(), 9000);
}

#[test]
fn header_option_rejects_title_line_without_header_lines() {
    let directory = TestDirectory::with_files(&[("t.csv", "Sales \"2024\nid,n\na,1\nb,2\nc,3\n")]);
    for options in ["--header skip", "--header repeat --lines-per-task 1", "--header repeat --pack-files"] {
        directory
            .run_mrstream(&format!("-m cat {options} t.csv"))
            .assert_exit_code(2)
            .assert_stderr_contains("--header-lines");
    }
    directory.run_mrstream("-R 0 --header skip --header-lines 2 --limit 2 t.csv").assert_stdout("a,1\nb,2\n");
    for options in ["--lines-per-task 1", "--split-size 1"] {
        directory
            .run_mrstream(&format!("-R 0 -m 'tail -n +2 | paste -s' --header-lines 2 {options} t.csv"))
            .assert_stdout("id,n\ta,1\nid,n\tb,2\nid,n\tc,3\n");
    }
}

#[test]
fn untraced_splitting_requires_assume_hermetic_or_force_split() {
    let directory = TestDirectory::with_files(&[("in", &format_number_lines(1..=300_000))]);
    for (command, map_count) in [
        ("mrstream -m rev", 1),
        ("mrstream -m 'grep -v x'", 2),
        ("mrstream -m rev --assume-hermetic", 2),
        ("MRSTREAM_ASSUME_HERMETIC=1 mrstream -m rev", 2),
        ("mrstream -m rev --force-split", 2),
    ] {
        let output = directory.run_shell(&format!("{command} --no-ptrace -j 2 -r 'wc -l' --report report.json in"));
        assert_eq!(output.assert_stdout("300000\n").stderr.contains("--assume-hermetic"), map_count == 1, "{command}");
        assert_eq!(directory.read_counter("Launched map tasks"), map_count, "{command}");
    }
}

#[test]
fn nonlinear_aggregating_mapper_gives_unsplit_result() {
    let directory = create_table_directory();
    directory.write_file("m.awk", "NR > 1 { n++ } END { print \"rows\\t\" (n > 20000 ? 20000 : n) }");
    directory.run_mrstream("-j 2 -m m.awk -r :sum t.txt").assert_stdout("rows\t20000\n");
}
