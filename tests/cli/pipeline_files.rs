//! Tests of pipeline file parsing: validation errors, the `--dry-run` plan and text encodings.

use crate::support::TestDirectory;

const PIPELINE_PREFIX: &str = "[steps.first]\ninput = 'in'\nmapper = 'touch ran'\n[steps.second]\n";

#[test]
fn invalid_pipeline_is_rejected_with_line_number_before_any_step_runs() {
    let cases = [
        ("input = '@first'\nmaper = 'cat'", 6, "Did you mean mapper?"),
        ("input = '@first'\nsort_by = '-r'", 6, "Did you mean sort-by?"),
        ("input = '@first'\nreducers = 'many'", 6, "expected a number"),
        ("input = '@first'\nreducer = 'missing.py'", 6, "missing.py"),
        ("input = '@first'\nreducer = ':summ'", 6, "no such built-in"),
        ("input = '@first'\nraw = 'yes'", 6, "true or false"),
        ("input = '@first'\nmemory = '{{size}}'", 6, "--set size=VALUE"),
        ("input = '@first'\ncheckpoint = 'ck'", 6, "whole pipeline"),
        ("input = '@first'\nfile = 'absent'", 6, "absent does not exist"),
        ("input = '@first'\nfile = '@first'", 6, "requires an environment variable"),
        ("input = '@first'\noutput = 'p.toml'", 6, "already exists"),
        ("input = '@first'\nmapper = 'cat", 6, "string"),
        ("input = '@first'\ninput = 'in'", 6, "duplicate"),
        ("input = '@first'\nreducers = 0\nreducer = 'cat'", 4, "map-only"),
        ("input = '@first'\nrepeat = { until = 'unchanged' }", 6, "requires a maximum"),
        ("input = ['@first', '@previous']\nrepeat = { times = 2 }", 6, "Add start"),
        ("input = ['@first',\n'absent']", 6, "directory of the pipeline file"),
        ("input = ['@first', { from = 'in', mapper = 'absent.py' }]", 5, "absent.py"),
        ("input = ['@first', 'out']\noutput = 'out'", 5, "Read it as \"@second\""),
        ("input = ['@first', 'first']", 5, "write \"@first\""),
        (
            "input = '@first'\noutput = 'o'\noutput-by-key = true\n[steps.third]\ninput = '@second'",
            7,
            "lack its first fields",
        ),
        ("input = '@frist'", 5, "Did you mean first?"),
        ("input = '@second'", 5, "before this one"),
        ("input = ['@first', '@previous']", 4, "not in a loop"),
        ("input = 'in'", 1, "output is unused"),
        ("mapper = 'cat'", 4, "no input"),
        ("input = '@first'\n[steps.'../x']\ninput = 'in'", 6, "step name"),
        ("input = '@first'\n[[repeat]]\nsteps = ['second', 'first']\ntimes = 2", 7, "must be consecutive"),
        ("input = '@first'\n\"\\u001b[2J\" = 1", 6, "\\x1b[2J"),
    ];
    for (step_body, line_number, expected_message) in cases {
        let directory =
            TestDirectory::with_files(&[("p.toml", &format!("{PIPELINE_PREFIX}{step_body}\n")), ("in", "x\n")]);
        directory
            .run_mrstream("run p.toml")
            .assert_exit_code(2)
            .assert_stderr_contains(&format!("p.toml:{line_number}:"))
            .assert_stderr_contains(expected_message);
        assert!(!directory.exists("ran"), "{step_body}");
    }
    TestDirectory::with_files(&[("p.toml", "mapper = 'cat'")])
        .run_mrstream("run p.toml")
        .assert_exit_code(2)
        .assert_stderr_contains("[steps.NAME]");
    TestDirectory::with_files(&[("p.toml", "")])
        .run_mrstream("run p.toml")
        .assert_exit_code(2)
        .assert_stderr_contains("no steps");
}

#[test]
fn dry_run_prints_plan_without_running_steps() {
    let directory = TestDirectory::with_files(&[
        ("p.toml", &format!("{PIPELINE_PREFIX}input = '@first'\nreducer = ':sum'\noutput = 'out'")),
        ("in", "x\n"),
    ]);
    let expected_plan = "step first\n  reads    in\n  options  --mapper 'touch ran'\nstep second\n  reads    @first\n  options  --reducer :sum\n  writes   out\n";
    directory.run_mrstream("run p.toml --dry-run --checkpoint ck").assert_stdout(expected_plan);
    assert!(directory.run_mrstream("-m 'touch ran' -o out --checkpoint ck --dry-run in").stdout.contains("touch ran"));
    assert_eq!(directory.list_directory(""), ["in", "p.toml"]);
}

#[test]
fn pipeline_file_may_use_crlf_bom_or_utf16() {
    let text = "jobs = 1\r\n[steps.only]\r\ninput = 'in'\r\nmapper = '''\r\nrev |\r\nsed s/$/é/'''\r\n";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), format!("\u{feff}{text}").as_bytes(), &utf16] {
        let directory = TestDirectory::with_files(&[("in", "ab\n")]);
        directory.write_file("p.toml", bytes);
        directory.run_mrstream("run p.toml").assert_stdout("baé\n");
    }
}
