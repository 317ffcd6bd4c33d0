//! Tests of `--output-by-key` and `--limit`.

use crate::support::{TestDirectory, format_number_lines};

#[test]
fn output_by_key_creates_one_directory_per_first_field() {
    let directory = TestDirectory::with_files(&[("in", "1\tb\tx\ty\n2\ta\tz\n3\tb\tw\n4\tbare")]);
    directory.run_mrstream("-r 'cut -f2-' --output-by-key -o out in").assert_exit_code(0);
    assert_eq!(directory.list_directory("out"), ["_SUCCESS", "a", "b", "bare"]);
    assert_eq!(
        ["a", "b", "bare"].map(|key| directory.read_parts(&format!("out/{key}")).concat()),
        ["z\n", "x\ty\nw\n", "\n"]
    );
    directory
        .run_mrstream("-r 'cut -f2-' --output-by-key -o out --overwrite -R 2 --compress gzip in")
        .assert_exit_code(0);
    directory.run_mrstream("out/b").assert_stdout("w\nx\ty\n");
    directory
        .run_shell("touch out/b/notes; mrstream --overwrite -o out in")
        .assert_exit_code(2)
        .assert_stderr_contains("b/notes");
    directory.run_mrstream("--output-by-key in").assert_exit_code(2);
}

#[test]
fn keys_map_to_distinct_directories_inside_output_directory() {
    let long_key = "é".repeat(300);
    let keys = [
        "../x",
        "..",
        ".",
        "",
        "/etc/x",
        "a/b",
        "a%2Fb",
        "%",
        "_SUCCESS",
        "_rejected",
        ".hidden",
        "-",
        "a\0b",
        "\x1b[2J",
        &long_key,
        &format!("{long_key}z"),
    ];
    let directory = TestDirectory::new();
    let mut input: Vec<u8> =
        keys.iter().enumerate().flat_map(|(index, key)| format!("{key}\t{index}\n").into_bytes()).collect();
    input.extend(b"\xff\t16\n\xfe\t17\n");
    directory.write_file("in", input);
    directory.run_mrstream("--output-by-key -R 3 -o deep/out in").assert_exit_code(0);
    assert_eq!(
        (directory.list_directory(""), directory.list_directory("deep")),
        (vec!["deep".into(), "in".into()], vec!["out".into()])
    );
    assert_eq!(directory.list_directory("deep/out").len(), 18 + 1);
    directory.run_mrstream("--recursive --sort-by -n deep/out").assert_stdout(format_number_lines(0..=17));
}

#[test]
fn output_by_key_writes_50000_keys_with_256_file_descriptors() {
    let directory = TestDirectory::new();
    directory
        .run_shell(
            "(seq 50000; seq 50000) | sed 's/$/\\tv/' > in; ulimit -n 256; mrstream -R 0 --output-by-key -o out in",
        )
        .assert_exit_code(0);
    assert_eq!(directory.list_directory("out").len(), 50_001);
    assert_eq!(directory.read_parts("out/49999").concat(), "v\nv\n");
}

#[test]
fn limit_reads_first_records_of_each_input() {
    let directory = TestDirectory::with_files(&[
        ("a", &format_number_lines(1..=500_000)),
        ("b", "x\n"),
        ("t.csv", "name\n\"one\ntwo\"\nthree\nfour\n"),
    ]);
    directory.run_mrstream("-R 0 --limit 2 a b").assert_stdout("1\n2\nx\n");
    directory.run_mrstream("-R 0 --limit 2 --header skip t.csv").assert_stdout("\"one\ntwo\"\nthree\n");
    directory.run_mrstream("-R 0 --limit 3 --lines-per-task 2 -m 'wc -l' a").assert_stdout("2\n1\n");
    directory.run_mrstream("-R 0 --limit 400000 -m cat a").assert_stdout(format_number_lines(1..=400_000));
    directory.run_shell("gzip -k a; mrstream -R 0 --limit 1 a.gz <(yes)").assert_stdout("1\ny\n");
}
