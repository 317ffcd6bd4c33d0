//! Tests of command execution: script normalization, interpreter lookup, shell syntax and exit statuses.

use crate::support::{TestDirectory, format_number_lines};

fn create_test_directory() -> TestDirectory {
    TestDirectory::with_files(&[("in", "b\na\n"), ("crash.py", "import sys\nprint('x')\nsys.exit(3)\n")])
}

#[test]
fn scripts_run_with_crlf_bom_or_no_shebang() {
    let scripts = [
        ("py", "#!/usr/bin/env python3\n", "import sys\nfor line in sys.stdin:\n    print(line.strip() + '!')\n"),
        ("awk", "#!/usr/bin/awk -f\n", "{ print $0 \\\n  \"!\" }\n"),
        ("sh", "#!/bin/sh\n", "while read line\ndo\n  echo \"$line!\"\ndone\n"),
        ("pl", "#!/usr/bin/perl -w\n", "while (<STDIN>) { chomp;\n print \"$_!\\n\"; }\n"),
    ];
    let directory = create_test_directory();
    for (extension, shebang, body) in scripts {
        let name = format!("my scripts/map (1).{extension}");
        for text in [format!("{shebang}{body}"), body.to_owned()] {
            for contents in [
                text.clone(),
                text.replace('\n', "\r\n"),
                format!("\u{feff}{text}"),
                format!("\u{feff}{}", text.replace('\n', "\r\n")),
            ] {
                directory.write_file(&name, &contents);
                directory
                    .run_mrstream(&format!("-m '{name}' -r '\"{name}\" | cat' in"))
                    .assert_stdout("a!!\nb!!\n")
                    .assert_stderr_empty();
                assert_eq!(directory.read_file(&name), contents);
            }
        }
    }
    directory.assert_no_leaks();
}

#[test]
fn explicit_interpreter_receives_normalized_script() {
    let directory = create_test_directory();
    directory.write_file(
        "lib/m.sh",
        "cat \"$(dirname \"$0\")/side\" \"$(dirname \"${BASH_SOURCE[0]}\")/side\"\r\necho $1\r\n",
    );
    directory.write_file("lib/side", "side\n");
    directory.write_file("m.awk", "\u{feff}{ print \\\r\n $1 n }\r\n");
    directory.run_mrstream("-R 0 -m 'bash lib/m.sh arg' in").assert_stdout("side\nside\narg\n");
    directory.run_mrstream("-m 'awk -v n=1 -f m.awk' in").assert_stdout("a1\nb1\n");
}

#[test]
fn file_extension_selects_interpreter() {
    let directory = create_test_directory();
    for (script, interpreter) in [("m.R", "Rscript"), ("m.rb", "ruby"), ("m.js", "node"), ("m.py", "python3")] {
        directory.write_file(script, "code\n");
        directory.write_file(format!("bin/{interpreter}"), format!("#!/bin/sh\necho {interpreter} \"$@\"\n"));
        directory
            .run_shell(&format!("chmod +x bin/*; PATH=$PWD/bin:$PATH mrstream -m '{script} -x' in"))
            .assert_stdout(format!("{interpreter} {script} -x\n"));
    }
}

#[test]
fn missing_shebang_interpreter_falls_back_to_path_with_warning() {
    let directory = create_test_directory();
    directory.write_file("m", "#!/opt/gone/bin/awk -f\n{ print $1 $1 }\n");
    assert_eq!(
        directory
            .run_mrstream("-m m -r m in")
            .assert_stdout("aaaa\nbbbb\n")
            .assert_stderr_contains("/opt/gone/bin/awk")
            .stderr
            .lines()
            .count(),
        1
    );

    directory.write_file("m.py", "#!/usr/bin/env python\nprint(1)\n");
    directory.write_file("bin/python3", "#!/bin/sh\necho three\n");
    directory
        .run_shell("chmod +x bin/*; mrstream --env PATH=$PWD/bin -m m.py in")
        .assert_stdout("three\n")
        .assert_stderr_contains_once("using python3");
}

#[test]
fn script_finds_sibling_modules_side_files_and_virtualenv() {
    let directory = create_test_directory();
    directory.write_file("job/helper.py", "WORD = 'sibling'\n");
    directory.write_file(
        "job/m.py",
        "import helper, sys\r\nprint(helper.WORD, open('side').read(), sys.prefix.endswith('venv'))\r\n",
    );
    directory.write_file("side", "side");
    directory
        .run_shell("python3 -m venv --without-pip venv && . venv/bin/activate && mrstream -m job/m.py in")
        .assert_stdout("sibling side True\n");
}

#[test]
fn local_script_shadows_path_program_but_data_file_does_not() {
    let directory = TestDirectory::with_files(&[("cat", "data\n"), ("sum", "#!/bin/sh\necho mine\n")]);
    directory.run_mrstream("-m cat cat").assert_stdout("data\n").assert_stderr_empty();
    directory.run_mrstream("-r sum cat").assert_stdout("mine\n").assert_stderr_contains("running ./sum");
}

#[test]
fn invalid_command_is_rejected_before_any_task_runs() {
    let directory = create_test_directory();
    directory.write_file("reduce.py", "");
    directory.write_file("old.py", "#!/usr/bin/python1.5\n");
    directory.write_file("bare", "echo hi\n");
    for (reducer, expected_message) in [
        ("reduse.py", "Did you mean reduce.py?"),
        ("python3 -u gone.py", "the script gone.py does not exist"),
        ("awk -f gone.awk", "gone.awk does not exist"),
        ("cat | no-such-program", "no-such-program is neither an existing file nor a program"),
        ("old.py", "specifies /usr/bin/python1.5"),
        ("bare", "no #! line"),
        ("/", "is a directory"),
        ("", "empty"),
        ("echo \"open", "unclosed quote or bracket"),
        ("cat | | cat", "invalid shell syntax"),
    ] {
        directory
            .run_mrstream(&format!("-m 'touch ran' -r '{reducer}' in"))
            .assert_exit_code(2)
            .assert_stderr_contains("the reducer cannot start")
            .assert_stderr_contains(expected_message);
    }
    assert!(!directory.exists("ran"));
}

#[test]
fn command_validation_does_not_execute_scripts() {
    let directory = create_test_directory();
    directory.run_mrstream("-m 'echo m >> log; cat' -r 'echo r >> log' in && cat log").assert_stdout("m\nr\n");
}

#[test]
fn shell_syntax_is_interpreted_only_when_unquoted() {
    let directory = create_test_directory();
    for (mapper, expected) in [
        (r#"awk '{ print $1 "|" $1 }'"#, "a|a\nb|b\n"),
        (r#"awk "{ print $NF $1 }""#, "aa\nbb\n"),
        (r#"awk "{ for (i = 1; i <= NF; i++) print $i $1 $NF \"$V\" }" | cat"#, "aaaset\nbbbset\n"),
        (r"echo a\;b * '$V'", "a;b * $V\n"),
        ("echo $V", "set\n"),
        (r#"echo "$V""#, "set\n"),
        ("V=own printenv V", "own\n"),
        ("tr a-z A-Z | head -1", "B\n"),
        ("cat > copy && cat < copy; echo c", "a\nb\nc\n"),
        ("while read l; do echo $l$l; done | cat", "aa\nbb\n"),
        ("cd / && pwd", "/\n"),
        ("f() { cat; }; f | f", "a\nb\n"),
        ("cp /bin/cat made && ./made", "a\nb\n"),
        ("exit 0", ""),
    ] {
        directory
            .run_mrstream(&format!("--env V=set -m {} in", shlex::try_quote(mapper).unwrap()))
            .assert_stdout(expected);
    }
}

#[test]
fn failure_of_any_pipeline_command_fails_task() {
    let directory = create_test_directory();
    for mapper in [
        "crash.py | grep x",
        "cat | crash.py | cat",
        "crash.py | cat; echo on",
        "set -e; crash.py | cat",
        "(crash.py | cat) 2>/dev/null | cat",
    ] {
        directory
            .run_mrstream(&format!("-m '{mapper}' in"))
            .assert_exit_code(1)
            .assert_stderr_contains("exit status 3")
            .assert_stderr_contains("failed in: crash.py");
    }
    directory
        .run_mrstream(r#"-m 'sh -c "kill -9 \$PPID" | cat; true' in"#)
        .assert_exit_code(1)
        .assert_stderr_contains("SIGKILL");
    directory.run_mrstream("-m 'false | cat' in").assert_exit_code(1).assert_stderr_contains("exit status 1");
    directory.run_mrstream("-m 'grep x absent | cat' in").assert_exit_code(1).assert_stderr_contains("exit status 2");
    directory
        .run_mrstream(r#"-m 'sh -c "kill -9 \$\$" | cat' in"#)
        .assert_exit_code(1)
        .assert_stderr_contains("SIGKILL");
    directory
        .run_mrstream(r#"-m 'cat | sh -c "kill -PIPE \$\$"' in"#)
        .assert_exit_code(1)
        .assert_stderr_contains("SIGPIPE");
}

#[test]
fn upstream_sigpipe_and_grep_without_match_count_as_success() {
    let directory = create_test_directory();
    directory.write_file("many", format_number_lines(1..=100_000));
    directory.run_mrstream("-r 'sort -rn | head -1 && echo on' many").assert_stdout("100000\non\n");
    directory.run_mrstream("-m 'while :; do echo y; done | head -1' in").assert_stdout("y\n");
    directory.write_file("echo.py", "import sys\nfor line in sys.stdin:\n    print(line, end='')\n");
    directory.run_mrstream("-r 'echo.py | head -1' many").assert_stdout("1\n");
    directory.run_mrstream("-m 'crash.py | head -1' in").assert_exit_code(1);
    directory.run_mrstream("-m 'grep absent | wc -l' in").assert_stdout("0\n");
    for mapper in [
        "grep absent",
        "cat | grep absent",
        "LC_ALL=C grep absent",
        "grep -q absent && echo found; true",
        "crash.py | head -0 || true",
    ] {
        directory.run_mrstream(&format!("-m '{mapper}' in")).assert_stdout("");
    }
    directory.run_mrstream("-m 'if cat | grep -q absent; then echo yes; else echo no; fi' in").assert_stdout("no\n");
}

#[test]
fn allow_exit_accepts_only_listed_exit_code() {
    let directory = create_test_directory();
    directory.run_mrstream("--allow-exit 3 -m crash.py -r 'crash.py | cat' in").assert_stdout("x\n");
    directory.run_mrstream("--allow-exit 4 -m crash.py in").assert_exit_code(1);
}

#[test]
fn child_may_ignore_stdin_or_write_before_reading() {
    let directory = TestDirectory::with_files(&[("in", &format_number_lines(1..=900_000))]);
    directory.run_mrstream("--no-split -m 'head -1' in").assert_stdout("1\n");
    directory.run_mrstream("-r 'head -1' in").assert_stdout("1\n");
    directory.run_mrstream("-c true in").assert_stdout("");
    directory.run_mrstream("--no-split -m 'seq 900000; seq 200000 >&2; cat' -r 'wc -l' in").assert_stdout("1800000\n");
    directory.run_shell("(yes || true) | mrstream --no-split -m 'head -1'").assert_stdout("y\n");
}

#[test]
fn perl_hash_seed_is_fixed_and_a_timeout_keeps_python_unbuffered() {
    TestDirectory::with_files(&[("in", "a\n")])
        .run_shell("env -u PERL_HASH_SEED PYTHONUNBUFFERED=1 mrstream --timeout 1m -m 'printenv PERL_HASH_SEED PYTHONUNBUFFERED' in")
        .assert_stdout("0\n1\n");
}

#[test]
fn sum_command_is_rejected_with_builtin_suggestion() {
    TestDirectory::new().run_mrstream("-r sum").assert_exit_code(2).assert_stderr_contains(":sum");
}
