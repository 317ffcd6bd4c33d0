//! Tests of the environment of child processes, of `--report` and of console output.

use crate::support::TestDirectory;

/// Runs the shell command in `argv[1]` on a pseudoterminal, and copies the terminal's output to stderr.
const PTY_RUNNER_SCRIPT: &str = "import fcntl, os, pty, struct, subprocess, sys, termios
ours, theirs = pty.openpty()
fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack('HHHH', 24, 100, 0, 0))
child = subprocess.Popen(sys.argv[1], shell=True, stdin=theirs, stdout=theirs, stderr=theirs, env={**os.environ, 'TERM': 'xterm'})
os.close(theirs)
try:
    while data := os.read(ours, 4096):
        sys.stderr.buffer.write(data)
except OSError:
    pass
sys.exit(child.wait())
";

#[test]
fn children_receive_current_and_deprecated_hadoop_variables() {
    let directory = TestDirectory::with_files(&[("a", ""), ("b", "12\n")]);
    let input_uri = format!("file:{}", directory.path("b").canonicalize().unwrap().display());
    let names = "mapreduce_map_input_file map_input_file map_input_start mapreduce_map_input_length \
                 mapreduce_task_partition mapred_task_partition mapreduce_task_ismap mapred_task_is_map mapreduce_job_maps";
    directory
        .run_mrstream(&format!("-R 0 -m 'printenv {names} | xargs' a b | tail -1"))
        .assert_stdout(format!("{input_uri} {input_uri} 0 3 1 1 true true 2\n"));
    let reducer = "'printenv mapred_task_is_map mapred_reduce_tasks mapreduce_task_attempt_id | xargs'";
    directory
        .run_mrstream(&format!("-R 2 -r {reducer} a | sed 's/_[0-9]*_[0-9]*_r/_X_r/'"))
        .assert_stdout("false 2 attempt_X_r_000000_0\nfalse 2 attempt_X_r_000001_0\n");
}

#[test]
fn python_defaults_to_fixed_hash_seed_and_buffered_output() {
    let directory = TestDirectory::with_files(&[("in", "")]);
    let job = "mrstream -m 'echo $PYTHONHASHSEED ${PYTHONUNBUFFERED-unset} $K' in";
    directory.run_shell(&format!("PYTHONUNBUFFERED=1 {job}")).assert_stdout("0 unset\n");
    directory
        .run_shell(&format!("PYTHONHASHSEED=7 {job} --env PYTHONUNBUFFERED=1 --env K=a --env 'K=b=c d'"))
        .assert_stdout("7 1 b=c d\n");
}

#[test]
fn report_contains_framework_and_user_counters() {
    let directory = TestDirectory::with_files(&[("a", "x y\nx\n"), ("b", "y\n")]);
    directory
        .write_file("m.sh", "echo reporter:counter:My group,seen,5 >&2; echo reporter:status:busy >&2; tr ' ' '\\n'");
    directory
        .run_mrstream("-m m.sh -r 'printf reporter:counter:My\\ group,seen,-1 >&2; uniq' --report report.json a b")
        .assert_stdout("x\ny\n")
        .assert_stderr_empty();
    let report = directory.read_report();
    assert_eq!((&report["status"], &report["counters"]["My group"]["seen"]), (&"succeeded".into(), &9.into()));
    let framework_counters = &report["counters"]["Map-Reduce Framework"];
    let names = [
        "Map input records",
        "Map output records",
        "Reduce input groups",
        "Reduce input records",
        "Reduce output records",
        "Spilled Records",
    ];
    assert_eq!(names.map(|name| framework_counters[name].as_i64().unwrap()), [3, 4, 2, 4, 2, 0]);
    assert_eq!(
        ["Bytes Read", "Bytes Written", "Launched map tasks"].map(|name| directory.read_counter(name)),
        [8, 4, 2]
    );
}

#[test]
fn report_is_written_for_failed_job() {
    let directory = TestDirectory::with_files(&[("in", "")]);
    directory.run_mrstream("-m 'exit 7' --report report.json in").assert_exit_code(1);
    let report = directory.read_report();
    assert_eq!((&report["status"], &report["failure"]["ending"]["exit"]), (&"failed".into(), &7.into()));
    directory.run_mrstream("--report report.json absent").assert_exit_code(2);
    assert_eq!(directory.read_report()["error"], "the input absent does not exist");
}

#[test]
fn invalid_report_path_is_rejected_before_any_task_runs() {
    let directory = TestDirectory::with_files(&[("in", "kept\n")]);
    directory.run_mrstream("-m 'touch ran' --report no/such/file in").assert_exit_code(2);
    directory.run_mrstream("-m 'touch ran' --report in in").assert_exit_code(2).assert_stderr_contains("an input");
    directory
        .run_shell("echo cat > m.sh; mrstream -m 'm.sh | cat' --report ./m.sh in")
        .assert_exit_code(2)
        .assert_stderr_contains("referenced by a command");
    directory
        .run_shell("mkdir out; mrstream -o out --overwrite --report out/r.json in")
        .assert_exit_code(2)
        .assert_stderr_contains("into the output directory");
    assert!(!directory.exists("ran") && directory.read_file("in") == "kept\n");
}

#[test]
fn child_stderr_is_prefixed_with_task_name_and_escaped() {
    let directory = TestDirectory::with_files(&[("in", "")]);
    let output = directory.run_mrstream(r#"-q -m "printf 'one\r\n\033[2Jtwo' >&2" -r 'echo reporter:bad >&2' in"#);
    assert_eq!(output.stderr, "[map-0] one\n[map-0] \\x1b[2Jtwo\n[reduce-0] reporter:bad\n");
    directory
        .run_mrstream("-q -m 'echo reporter:counter:a,b, 1 >&2' in")
        .assert_exit_code(0)
        .assert_stderr_contains("a counter line is ignored");
}

#[test]
fn prints_progress_and_summary_on_terminal() {
    let directory = TestDirectory::with_files(&[("terminal.py", PTY_RUNNER_SCRIPT), ("in", "a\nb\n")]);
    directory
        .write_file("m.sh", "echo reporter:status:halfway >&2; echo reporter:counter:Mine,seen,2 >&2; cat; sleep 1");
    let output = directory.run_shell("python3 terminal.py 'mrstream -m m.sh -r cat -o out in'");
    output
        .assert_exit_code(0)
        .assert_stderr_contains("left")
        .assert_stderr_contains("map-0: halfway")
        .assert_stderr_contains("succeeded in")
        .assert_stderr_contains("records in")
        .assert_stderr_contains("shuffle")
        .assert_stderr_contains("seen = 2");
    directory
        .run_shell("python3 terminal.py 'mrstream -q -m m.sh -o quiet in'")
        .assert_exit_code(0)
        .assert_stderr_empty();
}

#[test]
fn prints_usage_when_stdin_is_terminal_and_no_input_is_given() {
    TestDirectory::with_files(&[("terminal.py", PTY_RUNNER_SCRIPT)])
        .run_shell("python3 terminal.py 'mrstream -m cat'")
        .assert_exit_code(2)
        .assert_stderr_contains("Usage:");
}

#[test]
fn subcommand_name_is_input_path_unless_first_argument() {
    TestDirectory::with_files(&[("__task", "data\n")]).run_mrstream("-q __task").assert_stdout("data\n");
}

#[test]
fn reports_never_overwrite_a_file_that_the_job_reads() {
    let pipeline = "[steps.s]\ninput = 'in'\n";
    let directory = TestDirectory::with_files(&[("in", "a\n"), ("p.toml", pipeline), ("side", "a\n")]);
    for arguments in [
        "run p.toml --report p.toml",
        "trace p.toml --html p.toml",
        "--file side --report side in",
        "check in --expect side --junit side",
    ] {
        directory.run_mrstream(arguments).assert_exit_code(2).assert_stderr_contains("would overwrite");
    }
    assert_eq!([directory.read_file("p.toml"), directory.read_file("side")], [pipeline, "a\n"]);
}

#[test]
fn report_redacts_environment_variable_values() {
    let directory = TestDirectory::with_files(&[("in", "a\n")]);
    directory
        .run_mrstream("--env TOKEN=hidden123 -m 'echo $TOKEN >&2; false' --report report.json in")
        .assert_exit_code(1);
    let report = directory.read_file("report.json");
    assert!(report.contains("$TOKEN") && !report.contains("hidden123"), "{report}");
}
