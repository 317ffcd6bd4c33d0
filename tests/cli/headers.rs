//! Tests of tabular input: headers, quoted newlines and other multi-line records.

use crate::support::{TestDirectory, format_number_lines};

fn generate_table(header: &str, separator: &str, row_count: u32) -> String {
    format!("{header}\n{}", (0..row_count).map(|row| format!("row{row}{separator}{}\n", row % 7)).collect::<String>())
}

#[test]
fn header_skipping_mapper_loses_no_rows_by_default() {
    let directory = TestDirectory::new();
    for (name, header, separator) in [
        ("a.csv", "id1,n2", ","),
        ("a.TSV", "id1\tn2", "\t"),
        ("b", "id;n", ";"),
        ("c", "id|n", "|"),
        ("d", "id  n", " "),
    ] {
        directory.write_file(name, generate_table(header, separator, 150_000));
        directory
            .run_mrstream(&format!("-j 4 -m 'tail -n +2' -r 'wc -l' {name}"))
            .assert_stdout("150000\n")
            .assert_stderr_empty();
    }
    directory.run_shell("gzip -1 a.csv && mrstream -j 4 -m 'tail -n +2' -r 'wc -l' a.csv.gz").assert_stdout("150000\n");
    directory.run_mrstream("-j 4 -m 'tail -n +2' -r 'wc -l' < b").assert_stdout("150000\n");
    directory.run_mrstream("-j 4 -m 'tail -n +2' -r 'wc -l' --attempts 2 < b").assert_stdout("150000\n");
}

#[test]
fn warns_once_when_unsplit_table_leaves_slots_idle() {
    let directory = TestDirectory::with_files(&[("in", &generate_table("id,n", ",", 500_000))]);
    for input in ["in", "< in"] {
        let output = directory.run_mrstream(&format!("-j 2 -m 'wc -l' {input}"));
        assert_eq!(output.assert_stdout("500001\n").assert_stderr_contains("--force-split").stderr.lines().count(), 1);
        directory.run_mrstream(&format!("-j 1 -m 'wc -l' {input}")).assert_stderr_empty();
        directory.run_mrstream(&format!("-j 2 -q -m 'wc -l' {input}")).assert_stderr_empty();
    }
    directory.run_mrstream("-j 2 -m 'wc -l' in in").assert_stderr_empty();
}

#[test]
fn splitting_or_combining_tables_requires_header_option() {
    let directory = TestDirectory::with_files(&[("plain", "1\n"), ("t", "id,n\na,1\n")]);
    for option in ["--split-size 1M", "--lines-per-task 5", "--pack-files"] {
        directory
            .run_mrstream(&format!("{option} -m 'touch ran' plain t"))
            .assert_exit_code(2)
            .assert_stderr_contains("t may start with a header")
            .assert_stderr_contains("--header repeat");
        directory
            .run_mrstream(&format!("{option} -m 'touch ran' < t"))
            .assert_exit_code(2)
            .assert_stderr_contains("stdin may start with a header");
    }
    assert!(!directory.exists("ran"));
}

#[test]
fn header_modes_are_independent_of_split_options() {
    let text = "\u{feff}id,n\r\na,1\r\nb,2\r\n";
    let directory = TestDirectory::with_files(&[("t", text), ("t.csv", text)]);
    for input in ["t", "t.csv", "< t"] {
        for split_option in ["--lines-per-task 1", "--split-size 1", "--no-split", ""] {
            let run_job = |options: &str| {
                directory.run_mrstream(&format!("-R 0 {split_option} --report report.json {options} {input}"))
            };
            run_job("--header none -m cat").assert_stdout("id,n\na,1\nb,2\n");
            run_job("--header skip -m cat").assert_stdout("a,1\nb,2\n");
            run_job(r#"--header repeat -m "awk 'NR == 1 { h = \$0; next } { print h, \$0 }'""#)
                .assert_stdout("id,n a,1\nid,n b,2\n");
            assert_eq!(directory.read_counter("Map input records"), 2);
            run_job("--header repeat").assert_stdout("id,n\na,1\nb,2\n");
        }
    }
}

#[test]
fn header_repeat_combines_only_files_with_equal_headers() {
    let directory = TestDirectory::with_files(&[("d/1.csv", "a\n1\n"), ("d/2.csv", "a\n2\n"), ("d/3.csv", "b\n3\n")]);
    directory.run_mrstream("-R 0 --pack-files --header repeat -m 'paste -s' d").assert_stdout("a\t1\t2\nb\t3\n");
    directory.run_mrstream("-R 0 --pack-files --header skip -m 'paste -s' d").assert_stdout("1\t2\t3\n");
}

#[test]
fn csv_is_split_only_at_record_boundaries() {
    let directory = TestDirectory::new();
    for delimiter in [",", ";"] {
        let text = "id,\"long\nname\"\n1,\"a\n\"\"b\"\"\n\"\n2,5\" disk\n\"3\n\",c\n".replace(',', delimiter);
        directory.write_file("t.csv", &text);
        for input in ["t.csv", "--format csv < t.csv"] {
            directory
                .run_mrstream(&format!("-R 0 --header skip --split-size 1 -m 'wc -l' {input}"))
                .assert_stdout("3\n1\n2\n");
        }
    }
}

#[test]
fn large_csv_result_matches_shell_pipeline() {
    let mapper =
        "import csv, sys\nfor row in csv.DictReader(sys.stdin):\n    print(row['city'], len(row['note']), sep='\\t')\n";
    let reducer =
        "{ total[$1] += $2; rows[$1]++ } END { for (city in total) print city, rows[city], total[city] | \"sort\" }";
    let directory = TestDirectory::with_files(&[("map.py", mapper), ("reduce.awk", reducer)]);
    let format_row =
        |id: usize| format!("{id},city{},\"said \"\"hi\"\",\n{id},city0,{}\"\n", id % 11, "x".repeat(id % 300));
    directory.write_file("t.csv", format!("id,city,note\n{}", (0..106_000).map(format_row).collect::<String>()));
    assert!(directory.path("t.csv").metadata().unwrap().len() > 20_000_000);
    let expected = directory.run_shell("cat t.csv | python3 map.py | LC_ALL=C sort | awk -f reduce.awk").stdout_bytes;
    directory.run_mrstream("-j 4 -m map.py -r reduce.awk t.csv").assert_stdout(&expected);
    directory
        .run_mrstream("-j 4 -m map.py -r reduce.awk --header repeat --report report.json t.csv")
        .assert_stdout(&expected);
    assert!(directory.read_counter("Launched map tasks") >= 4);
}

#[test]
fn record_delimiter_prevents_splits_within_paragraphs() {
    let directory =
        TestDirectory::with_files(&[("in", "name ann\r\nage 31\r\n\r\nname bob\r\nage 4\r\ncity rome\r\n\r\nname cy")]);
    directory
        .run_mrstream(r#"-R 0 --record-delimiter '\n\n' --split-size 1 -m "awk -v RS= '{ print NF }'" in"#)
        .assert_stdout("4\n6\n2\n");
    directory.write_file("large", format_number_lines(1..=400_000).replace("0\n", "0\n\n"));
    directory
        .run_mrstream(r#"-j 3 --record-delimiter '\n\n' -m "awk -v RS= '{ print NF }'" -r 'uniq -c | xargs' large"#)
        .assert_stdout("40000 10\n");
}

#[test]
fn quoted_newlines_are_recognized_without_csv_extension() {
    let directory = TestDirectory::with_files(&[
        ("late", &format!("id,note\n{}9,\"a\nb\"\n", "1,x\n".repeat(20_000))),
        ("t.tsv", "id\tnote\n1\t\"a\nb\"\n2\tc\n"),
    ]);
    directory.run_mrstream("-R 0 --header skip --lines-per-task 20001 -m 'wc -l' < late").assert_stdout("20002\n");
    directory.run_mrstream("-R 0 --header repeat --split-size 1 -m 'wc -l' t.tsv").assert_stdout("3\n2\n");
}

#[test]
fn detects_header_above_numeric_columns_even_if_it_has_digits() {
    let directory = TestDirectory::with_files(&[
        ("wide", &generate_table("address1,n", ",", 150_000)),
        ("narrow", &format!("price\n{}", format_number_lines(1..=300_000))),
    ]);
    directory.run_mrstream("-j 4 -m 'tail -n +2' -r 'wc -l' wide narrow").assert_stdout("450000\n");
    directory.run_mrstream("--split-size 500K -r 'wc -l' wide").assert_stdout("150001\n");
}
