//! Tests of signals that interrupt, suspend or kill the driver.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::support::{BackgroundJob, TestDirectory, format_number_lines, send_signal, wait_until};

/// Ignores SIGINT, SIGTERM and SIGHUP, and starts a descendant outside its process group.
const SIGNAL_IGNORING_SCRIPT: &str = "trap '' INT TERM HUP; sleep 1000 & setsid sleep 1000 & touch started; wait";

/// Options under which the commands are untraced, and traced where that is possible.
const TRACING_OPTIONS: [&str; 2] = ["", "--checkpoint ck --assume-hermetic"];

/// Starts a job that overwrites existing output, and returns once it has spilled and is blocked in its reducer.
fn spawn_blocked_job(directory: &TestDirectory, options: &str) -> BackgroundJob {
    directory.write_file("ignore_signals.sh", SIGNAL_IGNORING_SCRIPT);
    directory.write_file("in", format_number_lines(1..=20_000));
    directory.write_file("out/part-00000", "old\n");
    let job = directory.spawn_mrstream(&format!("-r ignore_signals.sh --memory 64K -o out --overwrite {options} in"));
    wait_until("the reducer has started", || directory.exists("started"));
    job
}

#[test]
fn termination_signal_leaves_no_processes_or_temporary_files() {
    // Under `nohup`, mrstream would inherit an ignored SIGHUP. A signal that has a handler is reset by exec instead.
    signal_hook::flag::register(libc::SIGHUP, std::sync::Arc::default()).unwrap();
    for (signal, options) in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL]
        .into_iter()
        .flat_map(|signal| TRACING_OPTIONS.map(|options| (signal, options)))
    {
        let directory = TestDirectory::new();
        let job = spawn_blocked_job(&directory, options);
        rustix::process::kill_process_group(job.pid(), signal).unwrap();
        assert_eq!(job.wait().status.signal(), Some(signal.as_raw()));
        directory.assert_no_leaks();
        assert_eq!(directory.read_parts("out"), ["old\n"]);
    }
}

#[test]
fn sigterm_terminates_job_blocked_on_input_or_stdout() {
    let directory = TestDirectory::with_files(&[("in", "")]);
    directory.run_shell("mkfifo silent").assert_exit_code(0);
    for arguments in ["-m 'touch started' in silent", "-r '(sleep 0.3; touch started) & yes' in"] {
        let mut job = directory.spawn_mrstream(arguments);
        wait_until("the child has started", || std::fs::remove_file(directory.path("started")).is_ok());
        send_signal(job.pid(), Signal::TERM);
        assert_eq!(job.0.wait().unwrap().signal(), Some(libc::SIGTERM));
        directory.assert_no_leaks();
    }
}

#[test]
fn sighup_is_ignored_under_nohup() {
    TestDirectory::with_files(&[("in", "a\n")])
        .run_shell("nohup mrstream -m 'kill -HUP $PPID; sleep 0.3; cat' in")
        .assert_stdout("a\n");
}

#[test]
fn sigtstp_suspends_children_and_pauses_timeouts() {
    for options in TRACING_OPTIONS {
        let directory = TestDirectory::with_files(&[("in", "a\n")]);
        directory.run_shell("mkfifo go").assert_exit_code(0);
        let job = directory.spawn_mrstream(&format!("--timeout 2s -m 'touch started; read < go; cat' {options} in"));
        wait_until("the mapper has started", || directory.exists("started"));
        send_signal(job.pid(), Signal::TSTP);
        // The watchdog is the only process that is not suspended.
        wait_until("the driver and its children are suspended", || {
            directory.list_processes().iter().filter(|(_, state)| !"TtZ".contains(*state)).count() == 1
        });
        std::thread::sleep(std::time::Duration::from_millis(2200));
        send_signal(job.pid(), Signal::CONT);
        directory.write_file("go", "\n");
        job.wait().assert_stdout("a\n");
    }
}

#[test]
fn orphan_processes_of_traced_commands_get_the_same_grace_period() {
    let directory = TestDirectory::with_files(&[("in", "a\n")]);
    let run_job = |mapper: &str| directory.run_mrstream(&format!("{} -m '{mapper}' in", TRACING_OPTIONS[1]));
    run_job("(sleep 0.3; echo late) & cat").assert_stdout("a\nlate\n");
    run_job("setsid sleep 1000 & cat").assert_stdout("a\n").assert_stderr_contains("background process");
    run_job("while sleep 0.1; do echo more; done & cat").assert_exit_code(1).assert_stderr_contains("still writing");
    directory.assert_no_leaks();
}

#[test]
fn next_job_removes_temporary_files_of_terminated_jobs_only() {
    let directory = TestDirectory::new();
    let killed_job = spawn_blocked_job(&directory, "");
    // Stopping every process before SIGKILL prevents the watchdog from removing the temporary files.
    let processes = directory.list_processes();
    for &(pid, _) in &processes {
        send_signal(pid, Signal::STOP);
    }
    for &(pid, _) in &processes {
        send_signal(pid, Signal::KILL);
    }
    killed_job.wait();
    let stale_files = directory.list_temporary_files();
    assert_eq!(stale_files.len(), 2);

    let running_job = directory
        .spawn_mrstream("-r 'touch living; until test -e go; do sleep 0.01; done; wc -l' --memory 64K -o new in");
    wait_until("the second job has started", || directory.exists("living"));
    let active_files = directory.list_temporary_files();
    assert!(active_files.len() == 2 && active_files.iter().all(|name| !stale_files.contains(name)));
    directory.run_shell("find ../tmp/ .mrstream* -mindepth 0 -maxdepth 2 -path '*.mrstream*' ! -path '*/output*' ! -name 'reduce-*' -perm /077").assert_stdout("");
    directory.run_mrstream("-o third in").assert_exit_code(0);
    assert_eq!(directory.list_temporary_files(), active_files);
    directory.write_file("go", "");
    running_job.wait().assert_exit_code(0);
    assert_eq!(directory.read_parts("new"), ["20000\n"]);
}
