//! Tests of the job history and of the commands that read it.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{ROOT, TestDirectory, send_signal, wait_until};

fn list_jobs(directory: &TestDirectory) -> Vec<Value> {
    serde_json::from_str(&directory.run_mrstream("jobs --json").assert_exit_code(0).stdout).unwrap()
}

fn list_job_statuses(directory: &TestDirectory) -> Vec<String> {
    list_jobs(directory)
        .iter()
        .map(|job| format!("{} {}", job["id"].as_str().unwrap(), job["status"].as_str().unwrap()))
        .collect()
}

fn assert_stdout_contains_all(directory: &TestDirectory, arguments: &str, fragments: &[&str]) {
    let stdout = &directory.run_mrstream(arguments).stdout;
    for fragment in fragments {
        assert!(stdout.contains(fragment), "no {fragment:?} in:\n{stdout}");
    }
}

#[test]
fn jobs_and_logs_commands_show_recorded_jobs() {
    let directory = TestDirectory::with_files(&[
        ("in", "a\nbad\nc\n"),
        ("m.sh", "while read x; do [ $x != bad ] || { echo oh no >&2; exit 3; }; done"),
    ]);
    assert!(list_jobs(&directory).is_empty());
    directory.run_mrstream("jobs last").assert_exit_code(2).assert_stderr_contains("no job");
    directory.run_mrstream(r#"-m "printf '\033[2Jone\n' >&2; cat" -r 'echo two >&2; echo reporter:counter:My,seen,3 >&2' --report report.json in"#).assert_exit_code(0);
    directory.run_mrstream("-m m.sh in").assert_exit_code(1);
    directory.run_shell("mrstream --no-history in && mrstream trace in && mrstream --dry-run in && mrstream hadoop -input in -output out").assert_exit_code(0);
    assert_eq!(list_job_statuses(&directory), ["3 succeeded", "2 failed", "1 succeeded"]);
    assert_stdout_contains_all(&directory, "jobs", &["failed", "mrstream -m m.sh in"]);
    assert_stdout_contains_all(&directory, "jobs 1", &["job 1: succeeded", "records in", "seen = 3"]);
    assert_stdout_contains_all(
        &directory,
        &format!("jobs {} --json", directory.read_report()["job"]),
        &["\"id\": \"1\"", "\"seen\": 3"],
    );
    assert_stdout_contains_all(&directory, "jobs 2", &["exit status 3", "oh no", "in:2", "To reproduce"]);
    assert_stdout_contains_all(&directory, "jobs last", &["mrstream hadoop -input"]);
    directory.run_mrstream("logs 1").assert_stdout("[map-0] \\x1b[2Jone\n[reduce-0] two\n");
    directory.run_mrstream("logs 1 reduce-0").assert_stdout("[reduce-0] two\n");
    directory.run_mrstream("logs 1 map-7").assert_exit_code(2).assert_stderr_contains("no task map-7");
    directory.run_mrstream("jobs ../1").assert_exit_code(2);
}

#[test]
fn pipeline_is_recorded_as_one_job() {
    let steps = "[steps.a]\ninput='@previous'\nmapper='echo $MRSTREAM_ROUND >&2; cat'\nrepeat={start='in',times=2}\n[steps.b]\ninput='@a'\nmapper='echo b >&2'";
    let directory = TestDirectory::with_files(&[("in", "x\n"), ("p.toml", steps)]);
    directory.run_mrstream("run p.toml").assert_exit_code(0);
    assert_eq!(list_job_statuses(&directory), ["1 succeeded"]);
    directory.run_mrstream("logs last a/map-0").assert_stdout("[a, round 1: map-0] 1\n[a, round 2: map-0] 2\n");
    assert_stdout_contains_all(&directory, "jobs last", &["rounds", "\n  b "]);
}

#[test]
fn history_has_owner_only_permissions_and_redacts_variable_values() {
    let directory = TestDirectory::with_files(&[
        ("in", "x\n"),
        ("m.sh", "echo \"token $TOKEN $db_password\" >&2; exit 1"),
        ("p.toml", "[steps.a]\ninput='in'\nmapper='m.sh'\nenv={TOKEN='{{t}}'}"),
    ]);
    for job in [
        "-m m.sh --env TOKEN=hunter2 --env=PIN=zq7 in",
        "-m 'TOKEN=hunter2 sh m.sh' in",
        "run p.toml --set t=hunter2",
        "hadoop -D db.password=hunter2 -cmdenv PIN=zq7 -mapper m.sh -input in -output out",
    ] {
        directory
            .run_shell(&format!("umask 0; INHERITED=hunter2 mrstream {job}"))
            .assert_exit_code(1)
            .assert_stderr_contains("hunter2");
    }
    for job in [
        r#"--env $'T=hunter2 one\nhunter2 two' -m 'echo "$T" >&2; exit 1'"#,
        r#"--env T=hunter2 -m 'echo $T' -r 'read key || exit 0; exit 1'"#,
        r#"--env T=hunter2 -m 'echo reporter:counter:$T,$T,1 >&2; echo $T; echo $T'"#,
        r#"--env T=hunter2-and-more -m 'printf "%1992s%s\n" . $T >&2'"#,
        r#"--env 'T=hunter2\é"' -m "python3 -c 'import os, sys; sys.exit(ascii(os.environ[\"T\"]))'""#,
    ] {
        directory.run_mrstream(&format!("{job} in"));
    }
    assert_eq!(list_job_statuses(&directory).len(), 9);
    directory.run_shell("grep -rE 'hunter2|zq7' ../state").assert_exit_code(1);
    directory.run_shell("find ../state -perm /077").assert_stdout("");
    assert_stdout_contains_all(&directory, "jobs 1", &["token $TOKEN", "TOKEN=\"$TOKEN\"", "--env TOKEN=..."]);
    directory
        .run_shell(
            "unset MRSTREAM_STATE_DIR; XDG_STATE_HOME=$PWD/x mrstream in; XDG_STATE_HOME= HOME=$PWD/h mrstream in",
        )
        .assert_exit_code(0);
    assert!(directory.exists("x/mrstream/jobs/1.jsonl") && directory.exists("h/.local/state/mrstream/jobs/1.jsonl"));
}

#[test]
fn job_succeeds_when_history_is_unwritable() {
    let directory = TestDirectory::with_files(&[("in", "x\n")]);
    for state_directory in ["in", "/proc/none", "/dev/null/x"] {
        directory
            .run_shell(&format!("MRSTREAM_STATE_DIR={state_directory} mrstream in"))
            .assert_stdout("x\n")
            .assert_stderr_empty();
    }
    directory.run_shell("ulimit -f 1; mrstream -R 0 -m 'seq 500 >&2; cat' in").assert_stdout("x\n");
    directory.run_shell("ulimit -f 0; mrstream -R 0 in").assert_stdout("x\n");
    assert!(list_jobs(&directory).is_empty());
}

#[test]
fn status_is_killed_after_kill_command_and_lost_after_sigkill() {
    let directory = TestDirectory::with_files(&[("in", "x\n")]);
    let start_job = || {
        let job = directory.spawn_mrstream("-m 'echo begun >&2; sleep 100' -o out in");
        wait_until("the job is running and has logged a line", || {
            directory.run_mrstream("logs last").stdout.contains("begun")
                && list_job_statuses(&directory)[0].ends_with("running")
        });
        job
    };
    let job = start_job();
    assert_stdout_contains_all(&directory, "jobs last", &["running:   map-0 (in)"]);
    send_signal(job.pid(), Signal::TSTP);
    directory.run_mrstream("kill last").assert_stdout("job 1: killed\n");
    job.wait().assert_stderr_contains("SIGTERM");
    directory.run_mrstream("kill 1").assert_exit_code(1).assert_stderr_contains("not running");
    let job = start_job();
    send_signal(job.pid(), Signal::KILL);
    job.wait();
    assert_eq!(list_job_statuses(&directory), ["2 lost", "1 killed"]);
    directory.assert_no_leaks();
}

#[test]
fn history_supports_concurrent_writers_and_enforces_size_limits() {
    let directory = TestDirectory::with_files(&[("in", "x\n")]);
    directory
        .run_shell("for i in $(seq 50); do mrstream -m \"echo $i >&2\" in 2> /dev/null & done; wait")
        .assert_exit_code(0);
    assert_eq!(list_job_statuses(&directory), (1..=50).rev().map(|id| format!("{id} succeeded")).collect::<Vec<_>>());
    directory
        .run_shell("cd ../state/jobs; for i in $(seq 51 1020); do ln 1.jsonl $i.jsonl; done; cd -; mrstream in")
        .assert_exit_code(0);
    assert_eq!((list_jobs(&directory).len(), &list_jobs(&directory)[999]["id"]), (1000, &"22".into()));

    directory.run_shell("rm ../state/jobs/1000.jsonl; truncate -s 300M ../state/jobs/1000.jsonl").assert_exit_code(0);
    directory.run_shell("seq 100 > many; mrstream -m 'yes a long line of a log | head -100000 >&2' --lines-per-task 1 many 2> /dev/null").assert_exit_code(0);
    assert_eq!(list_jobs(&directory).len(), 22);
    assert!(directory.read_file("../state/jobs/1022.jsonl").len() < 3 << 20);
    assert_stdout_contains_all(&directory, "logs last map-99", &["further lines are not recorded"]);
}

/// Each fixture was written by the release that introduced its format version, and must never be changed.
#[test]
fn reads_all_fields_of_every_history_format_version() {
    let directory = TestDirectory::new();
    directory
        .run_shell(&format!("mkdir ../state; cp -r '{ROOT}/tests/formats/history-1' ../state/jobs"))
        .assert_exit_code(0);
    assert_eq!(list_job_statuses(&directory), ["3 succeeded", "2 failed", "1 succeeded"]);
    // The expected files hold the output of the release that introduced format 1, including every field of `--report`.
    for (job_id, name) in [("", "list"), ("1", "1"), ("2", "2"), ("3", "3")] {
        let text = std::fs::read_to_string(format!("{ROOT}/tests/formats/history-1-expected/{name}.json")).unwrap();
        let output = directory.run_mrstream(&format!("jobs {job_id} --json")).stdout;
        // That release did not have this field.
        let actual: Value = serde_json::from_str(&output.replace("\"splits\": [],", "")).unwrap();
        assert_eq!(actual, serde_json::from_str::<Value>(&text).unwrap(), "job {name}");
    }
    assert_stdout_contains_all(&directory, "jobs 1 --json", &["\"Map input records\": 3", "\"seen\": 2"]);
    assert_stdout_contains_all(&directory, "jobs 2", &["exit status 3", "in:2", "To reproduce"]);
    assert_stdout_contains_all(&directory, "jobs 3 --json", &["\"round\": 2"]);
    directory.run_mrstream("logs 1").assert_stdout("[map-0] hello\n");
    directory
        .run_shell("sed -i '1s/\"version\":1/\"version\":99/' ../state/jobs/1.jsonl; mrstream jobs 1")
        .assert_exit_code(2)
        .assert_stderr_contains("version 99");
    directory
        .run_shell("truncate -s 700 ../state/jobs/2.jsonl; echo junk > ../state/jobs/4.jsonl; mrstream jobs 2")
        .assert_exit_code(0);
    assert_eq!(list_job_statuses(&directory), ["3 succeeded", "2 lost"]);
}

#[test]
fn advice_is_given_only_for_significant_bottlenecks() {
    let directory = TestDirectory::new();
    directory
        .run_shell("seq 200000 > keys; (yes hot | head -300000; cat keys) > skewed; seq 3 > few")
        .assert_exit_code(0);
    let run_and_get_advice = |arguments: &str| {
        let job: Value = serde_json::from_str(
            &directory.run_shell(&format!("mrstream {arguments} > /dev/null && mrstream jobs last --json")).stdout,
        )
        .unwrap();
        job["advice"].to_string()
    };
    assert_eq!(run_and_get_advice("-r cat --memory 4K -R 3 few"), "[]");
    assert!(run_and_get_advice("-r cat -R 4 skewed").contains("one key accounts for 60% of the records (\\\"hot\\\")"));
    assert!(run_and_get_advice("--memory 256K -j 2 keys").contains("raise --memory"));
    assert!(run_and_get_advice("-r 'sleep 2; cat' -j 2 few").contains("try -R auto"));
    assert_stdout_contains_all(&directory, "jobs last", &["Advice: the reducer took"]);
    assert!(
        run_and_get_advice("hadoop -mapper cat -reducer 'sh -c \"sleep 2; cat\"' --jobs 2 -input few -output o")
            .contains("-numReduceTasks 2")
    );
    assert_eq!(run_and_get_advice("-m 'sleep 1; echo a; echo a' -r cat -R 2 few"), "[]");
}

#[test]
fn jobs_and_logs_commands_report_unwritable_state_directory() {
    let directory = TestDirectory::with_files(&[("file", "")]);
    directory
        .run_shell("MRSTREAM_STATE_DIR=file mrstream jobs")
        .assert_exit_code(0)
        .assert_stderr_contains("cannot record jobs in");
    directory
        .run_shell("MRSTREAM_STATE_DIR=file mrstream logs last")
        .assert_exit_code(2)
        .assert_stderr_contains("cannot record jobs in");
}

#[test]
fn credential_properties_are_not_recorded() {
    let directory = TestDirectory::with_files(&[("in", "a\n")]);
    let properties = "-D fs.s3a.secret.key=hidden1 -D fs.azure.account.key.x=hidden2 -D mapreduce.map.env=T=hidden3";
    directory.run_mrstream(&format!("hadoop {properties} -input in -output out -mapper cat")).assert_exit_code(0);
    assert!(!directory.read_file("../state/jobs/1.jsonl").contains("hidden"));
}
