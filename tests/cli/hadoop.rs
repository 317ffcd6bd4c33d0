//! Tests of the Hadoop Streaming dialect: the recorded conformance cases, then behaviour that they do not cover.

use std::io::Write;

use crate::support::{BINARY, CommandOutput, ROOT, TestDirectory, format_number_lines};

const MAPRED_LIB_PACKAGE: &str = "org.apache.hadoop.mapred.lib";

/// Removes `out`, then runs a job from `in` to `out`. `LIB` in `arguments` expands to `MAPRED_LIB_PACKAGE`.
fn run_hadoop_job(directory: &TestDirectory, arguments: &str) -> CommandOutput {
    directory.run_shell(&format!(
        "rm -rf out; mrstream hadoop -input in -output out {}",
        arguments.replace("LIB", MAPRED_LIB_PACKAGE)
    ))
}

#[track_caller]
fn run_and_read_parts(input: &str, arguments: &str) -> Vec<String> {
    let directory = TestDirectory::with_files(&[("in", input)]);
    run_hadoop_job(&directory, arguments).assert_stdout("");
    directory.read_parts("out")
}

#[test]
fn conformance_cases_pass() {
    let output = TestDirectory::new().run_shell(&format!("python3 '{ROOT}/tests/conformance.py' -- '{BINARY}' hadoop"));
    assert!(output.assert_exit_code(0).stdout.ends_with("120 passed, 0 failed\n"));
}

#[test]
fn accepts_arguments_in_any_order_with_optional_jar() {
    let directory = TestDirectory::with_files(&[("in", "b\na\n")]);
    for prefix in ["hadoop jar x.jar", "hadoop", "jar x.jar", ""] {
        directory.run_shell(&format!("rm -rf out; mrstream {prefix} -mapper '\"cat\"' -output out -Dmapred.reduce.tasks=2 -input in --memory 1M -q")).assert_stdout("").assert_stderr_empty();
        assert_eq!(directory.read_parts("out"), ["a\t\n", "b\t\n"]);
    }
    directory.run_mrstream("-mapper cat in").assert_exit_code(2).assert_stderr_contains("did you mean --mapper?");
}

#[test]
fn exit_codes_match_hadoop() {
    let directory = TestDirectory::with_files(&[("in", "a\n"), ("deep/sub/f", ""), ("taken/x", "")]);
    for (arguments, exit_code, expected_message) in [
        ("-input absent -output out", 5, "Input path does not exist: absent"),
        ("-input 'in,x*' -output out", 5, "x*"),
        ("-input deep -output out", 5, "input.dir.recursive=true"),
        ("-input in -output taken", 5, "already exists"),
        ("-input in", 1, "-output is required"),
        ("-input in -output out -maper cat", 1, "Did you mean -mapper?"),
        ("-input in -output out -mapper cat -mapper tac", 1, "twice"),
        ("-input in -output out -file absent.py", 1, "absent.py"),
        ("-input in -output out -mapper 'grep absent'", 1, "Streaming Command Failed!"),
        ("-input in -output out -mapper com.example.WordCount", 1, "Java class com.example.WordCount"),
        ("-input in -output out -inputformat SequenceFileAsTextInputFormat", 1, "does not implement"),
        ("-input in -output out -D mapred.output.format.class=x.Y", 1, "Java class x.Y"),
        ("-input in -output out -io avro", 1, "must be text"),
        ("-input in -output out -reducer cat", 1, "-mapper cat"),
        ("-input s3://bucket/x -output out", 5, "not supported"),
        ("jar examples.jar wordcount in out", 1, "not Java programs"),
    ] {
        directory
            .run_mrstream(&format!("hadoop {arguments}"))
            .assert_exit_code(exit_code)
            .assert_stderr_contains(expected_message);
    }
    assert!(!directory.exists("out"));
}

#[test]
fn log_lines_and_counters_use_hadoop_format() {
    let directory = TestDirectory::with_files(&[("in", "a\nb\n")]);
    let output = run_hadoop_job(
        &directory,
        "-D stream.stderr.reporter.prefix=say: -mapper \"sh -c 'cat; echo say:counter:Mine,Seen,2 >&2'\" -reducer 'wc -l' -numReduceTasks 3",
    );
    output
        .assert_stderr_contains(" INFO mapreduce.Job: Running job: job_")
        .assert_stderr_contains("_0001\n")
        .assert_stderr_contains("\n\tMine\n\t\tSeen=2\n")
        .assert_stderr_contains("\n\t\tMap input records=2\n");
    output.assert_stderr_contains("Output directory: file:/").assert_stderr_contains_once("that output is discarded");
}

#[test]
fn warns_about_misspelled_or_ineffective_properties() {
    let directory = TestDirectory::with_files(&[("in", "a\n")]);
    for (property, warning) in [
        ("mapred.reduce.task=2", "did you mean mapred.reduce.tasks?"),
        ("mapreduce.map.output.key.field.seperator=.", "did you mean mapreduce.map.output.key.field.separator?"),
        ("mapred.text.key.comparator.options=-n", "did you mean to add -D mapreduce.job.output.key.comparator.class"),
        ("num.key.fields.for.partition=1", "did you mean to add -partitioner"),
    ] {
        run_hadoop_job(&directory, &format!("-D {property} -mapper cat"))
            .assert_exit_code(0)
            .assert_stderr_contains(warning);
    }
    let tuning_properties = "mapreduce.map.memory.mb=9 io.sort.mb=9 mapreduce.job.queuename=q mapreduce.map.output.compress=true yarn.app.mapreduce.am.resource.mb=1 my.own=1";
    run_hadoop_job(&directory, &format!("-mapper cat -D {}", tuning_properties.replace(' ', " -D ")))
        .assert_exit_code(0)
        .assert_stderr_lacks("WARN");
}

#[test]
fn accepts_class_names_from_mapreduce_package() {
    let package = "org.apache.hadoop.mapreduce.lib";
    let comparator_options = format!(
        "-D mapreduce.job.output.key.comparator.class={package}.partition.KeyFieldBasedComparator -D mapreduce.partition.keycomparator.options=-rn"
    );
    let class_options = format!(
        "-partitioner {package}.partition.KeyFieldBasedPartitioner -inputformat {package}.input.KeyValueTextInputFormat"
    );
    assert_eq!(
        run_and_read_parts("9\tx\n10\ty\n", &format!("{comparator_options} {class_options}")),
        ["10\ty\n9\tx\n"]
    );
}

#[test]
fn does_not_reproduce_known_hadoop_bugs() {
    assert_eq!(run_and_read_parts("", "-cmdenv 'A=b c' -mapper 'printenv A'"), ["b c\t\n"]);
    assert_eq!(run_and_read_parts("a\tb\n", "-D mapred.textoutputformat.separator= -mapper cat"), ["ab\n"]);

    let sort_with_comparator = |input, options: &str| {
        let comparator_properties =
            "-D mapred.output.key.comparator.class=LIB.KeyFieldBasedComparator -D map.output.key.field.separator=::";
        run_and_read_parts(
            input,
            &format!("{comparator_properties} -D 'mapred.text.key.comparator.options={options}' -mapper cat -io text"),
        )
        .concat()
        .replace('\t', "")
    };
    assert_eq!(sort_with_comparator("a::2\nb::1\n", "-k2,2"), "b::1\na::2\n");
    assert_eq!(sort_with_comparator("a\nb\na::x::y\na\n", "-k3,3 -k1,1r"), "b\na\na\na::x::y\n");
    assert_eq!(sort_with_comparator("7::a\n07::b\n", "-k1,1n -k2,2"), "7::a\n07::b\n");

    assert_eq!(
        run_and_read_parts(
            "a\tb\t1\n",
            "-D stream.num.map.output.key.fields=2 -D mapred.textoutputformat.separator== -mapper cat -combiner cat"
        ),
        ["a\tb=1\n"]
    );
    let dot_separator_options = "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=2 -mapper cat -combiner cat -reducer cat";
    assert_eq!(run_and_read_parts("a.b.1\nc\n", dot_separator_options), ["a.b\t1\nc\t\n"]);

    let xml_options = "-inputreader 'StreamXmlRecordReader,begin=<p>,end=</p>' -mapper cat";
    assert_eq!(run_and_read_parts("</p><<p>a<</p>b", xml_options), ["<p>a<</p>\t\n"]);
    run_hadoop_job(&TestDirectory::with_files(&[("in", "<p>a</p><p>b")]), xml_options)
        .assert_exit_code(1)
        .assert_stderr_contains("never closed");

    let field_selection_options = "-mapper LIB.FieldSelectionMapReduce -D 'mapred.data.field.separator=|'";
    assert_eq!(
        run_and_read_parts("a|b|c\n", &format!("{field_selection_options} -D map.output.key.value.fields.spec=1:0,2-")),
        ["b\ta|c\n"]
    );
    assert_eq!(run_and_read_parts("a|b\n", field_selection_options), ["a|b\t\n"]);
    assert_eq!(
        run_and_read_parts(
            "k\tv\n",
            &format!(
                "{field_selection_options} -inputformat KeyValueTextInputFormat -D map.output.key.value.fields.spec=1:0"
            )
        ),
        ["v\tk\n"]
    );

    assert_eq!(
        run_and_read_parts(&"LongValueSum:a\t9223372036854775807\n".repeat(2), "-mapper cat -reducer aggregate"),
        ["a\t18446744073709551614\n"]
    );
    assert_eq!(
        run_and_read_parts("long line\n", "-D mapreduce.input.linerecordreader.line.maxlength=3 -mapper cat"),
        ["long line\t\n"]
    );
    assert_eq!(run_and_read_parts("a\x01b\n", "-D stream.map.output.field.separator=$'\\1' -mapper cat"), ["a\tb\n"]);

    let directory =
        TestDirectory::with_files(&[("in/a", "1\n"), ("in/b", "2\n"), ("name.sh", "echo ${map_input_file##*/}")]);
    run_hadoop_job(&directory, "-inputformat LIB.CombineTextInputFormat -mapper name.sh && cat out/*")
        .assert_stdout("a\t\nb\t\n");
    directory.run_shell("gzip in/*").assert_exit_code(0);
    run_hadoop_job(&directory, "-inputformat LIB.NLineInputFormat -mapper cat && cat out/*")
        .assert_stdout("0\t1\n0\t2\n");
}

#[test]
fn explicit_split_properties_produce_hadoop_splits() {
    // The 30 bytes form three splits. A line that starts on a split boundary belongs to the preceding split.
    assert_eq!(
        run_and_read_parts(&"1234\n".repeat(6), "-D mapreduce.job.maps=3 -mapper 'wc -l' -reducer NONE"),
        ["3\t\n", "2\t\n", "1\t\n"]
    );
    assert_eq!(
        run_and_read_parts(
            &"1234\n".repeat(6),
            "-D mapreduce.job.maps=3 -D mapred.min.split.size=28 -mapper 'wc -l' -reducer NONE"
        ),
        ["6\t\n"]
    );
    assert_eq!(
        run_and_read_parts("\u{feff}a\r\nb\rc\n\nd", "-D mapreduce.job.maps=4"),
        ["0\ta\n6\tb\n8\tc\n10\t\n11\td\n"]
    );
}

#[test]
fn large_input_preserves_header_offsets_and_cr_line_endings() {
    let directory = TestDirectory::with_files(&[("in", &format!("id,n\n{}", "row,1\n".repeat(400_000)))]);
    run_hadoop_job(&directory, "-j 4 -mapper 'tail -n +2' -reducer 'wc -l' && cat out/*").assert_stdout("400000\t\n");
    directory.write_file("in", "1\r2\n".repeat(400_000));
    run_hadoop_job(&directory, "-j 4 -mapper 'tr \"\r\" x' -reducer 'uniq -c' && cat out/*")
        .assert_stdout(" 400000 1\t\n 400000 2\t\n");
    run_hadoop_job(&directory, "-j 4 --memory 1M && tail -1 out/part-00000").assert_stdout("1599998\t2\n");
}

#[test]
fn typedbytes_records_round_trip_through_spills_and_combiners() {
    let directory = TestDirectory::with_files(&[("in", &format_number_lines(1..=30_000))]);
    let expected = run_hadoop_job(&directory, "&& cat out/*").stdout_bytes;
    run_hadoop_job(&directory, "-io typedbytes -mapper cat -combiner cat -reducer cat --memory 64K && cat out/*")
        .assert_stdout(expected);
    run_hadoop_job(&directory, "-io typedbytes -mapper 'head -c 20'")
        .assert_exit_code(1)
        .assert_stderr_contains("middle of a record");
    run_hadoop_job(&directory, "-D stream.map.output=typedbytes -mapper 'echo é'")
        .assert_exit_code(1)
        .assert_stderr_contains("not typedbytes");
}

#[test]
fn tasks_read_shipped_and_local_files_and_created_files_persist() {
    let directory = TestDirectory::with_files(&[
        ("in", ""),
        ("mine", "mine"),
        ("table", "shadowed"),
        ("data/v2", "shipped"),
        ("lib/helper.py", "WORD = 'helper'"),
    ]);
    directory.write_file(
        "job/m.py",
        "import helper\r\nprint(helper.WORD, open('mine').read(), open('table').read(), file=open('made', 'w'))\r\n",
    );
    run_hadoop_job(&directory, "-files data/v2#table -file job/m.py lib/helper.py -mapper job/m.py && cat made")
        .assert_stdout("helper mine shipped\n");
    assert_eq!(directory.list_directory(""), ["data", "in", "job", "lib", "made", "mine", "out", "table"]);
    run_hadoop_job(&directory, "-files 'mine#../x'").assert_exit_code(1).assert_stderr_contains("plain file name");
    run_hadoop_job(&directory, "-files 'mine#x,table#x'")
        .assert_exit_code(1)
        .assert_stderr_contains("have the same name, x");
    directory.assert_no_leaks();
}

#[test]
fn archive_extraction_rejects_path_traversal() {
    let directory = TestDirectory::with_files(&[("in", "")]);
    let mut zip = zip::ZipWriter::new(std::fs::File::create(directory.path("up.zip")).unwrap());
    zip.start_file("../../../escaped", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(b"x").unwrap();
    zip.finish().unwrap();
    let script = "touch f; tar cPf up.tar --transform s,f,../../../escaped, f; tar cPf root.tar --transform \"s,f,$PWD/escaped,\" f; \
                  ln -s \"$PWD\" link; tar cf link.tar link; tar rf link.tar --transform s,f,link/escaped, f";
    directory.run_shell(script).assert_exit_code(0);
    for archive in ["up.zip", "up.tar", "root.tar", "link.tar"] {
        run_hadoop_job(&directory, &format!("-archives {archive} -mapper cat"))
            .assert_exit_code(1)
            .assert_stderr_contains("cannot unpack")
            .assert_stderr_contains(archive);
    }
    directory.run_shell("find .. -name escaped").assert_stdout("");
}

#[test]
fn commits_side_files_of_successful_attempt_only() {
    let script = "d=${mapreduce_task_output_dir#file:}; mkdir $d/extra; echo x > $d/extra/${mapred_task_id#*_0001_}; test ${mapred_task_id##*_} = 3";
    let directory = TestDirectory::with_files(&[
        ("in", "a\n"),
        ("side.sh", script),
        ("clash.sh", "echo $$ > ${mapred_work_output_dir#file:}/same"),
    ]);
    run_hadoop_job(&directory, "-mapper side.sh && ls out/extra").assert_stdout("m_000000_3\n");
    run_hadoop_job(&directory, "-mapper side.sh -D mapred.map.max.attempts=3").assert_exit_code(1);
    run_hadoop_job(&directory, "-mapper clash.sh -input in")
        .assert_exit_code(1)
        .assert_stderr_contains("two tasks wrote same");
}

#[test]
fn diagnoses_failures_and_enforces_task_timeout() {
    let directory = TestDirectory::with_files(&[
        ("in", "a\t1\nb\tbad\nc\t1\n"),
        ("picky.py", "import sys\nfor line in sys.stdin:\n    int(line.split()[-1])\n"),
    ]);
    run_hadoop_job(&directory, "-mapper picky.py")
        .assert_exit_code(1)
        .assert_stderr_contains_once("Traceback")
        .assert_stderr_contains("in:2\n");
    run_hadoop_job(
        &directory,
        "-mapper picky.py -inputformat LIB.NLineInputFormat -D mapred.line.input.format.linespermap=2",
    )
    .assert_exit_code(1)
    .assert_stderr_contains("in:2\n")
    .assert_stderr_contains("4\tb\tbad");
    run_hadoop_job(&directory, "-mapper cat -reducer picky.py").assert_exit_code(1).assert_stderr_contains("key \"b\"");
    run_hadoop_job(&directory, "-mapper cat -reducer aggregate")
        .assert_exit_code(1)
        .assert_stderr_contains("does not start with a type");
    run_hadoop_job(&directory, "-mapper 'sleep 1000' -D mapreduce.task.timeout=200 -D mapreduce.map.maxattempts=1")
        .assert_exit_code(1)
        .assert_stderr_contains("timed out");
    run_hadoop_job(&directory, "-mapper \"sh -c 'kill -9 \\$\\$'\" -D stream.non.zero.exit.is.failure=false")
        .assert_exit_code(0);
}
