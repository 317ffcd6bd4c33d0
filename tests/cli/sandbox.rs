//! Tests that the runs which mrstream starts by itself change no file, database or service.

use std::io::ErrorKind;
use std::net::TcpListener;

use crate::support::{TestDirectory, format_number_lines};

/// Creates the input `in`, whose line 700 is not a number.
fn create_directory() -> TestDirectory {
    TestDirectory::with_files(&[("in", &format_number_lines(1..=1000).replace("\n700\n", "\nx\n"))])
}

const PARSE_LINES: &str = "import sys\nfor line in sys.stdin:\n    print(int(line))\n";
const CREATE_DATABASE: &str = "python3 -c \"import sqlite3, sys; c = sqlite3.connect('db'); c.execute('pragma journal_mode=' + sys.argv[1]); c.execute('create table t(v)'); c.commit()\"";

#[test]
fn diagnosis_identifies_bad_record_for_scripts_without_side_effects() {
    for (name, script) in [
        ("m.py", format!("import os, tempfile\nos.makedirs('.', exist_ok=True)\ntempfile.NamedTemporaryFile().write(b'x')\n{PARSE_LINES}")),
        ("m.py", "import multiprocessing, sys\nwith multiprocessing.Pool(2) as pool:\n    print(sum(pool.map(int, sys.stdin)))\n".to_owned()),
        ("m.py", format!("import sqlite3\nsqlite3.connect('db').execute('select * from t').fetchall()\n{PARSE_LINES}")),
        ("m.awk", "/x/ { exit 3 } { print }".to_owned()),
        ("m.sh", "cat <<< start > /dev/null; sort -s -k9 | awk '/x/ { exit 3 }'".to_owned()),
    ] {
        for journal_mode in ["delete", "wal"].into_iter().take(1 + usize::from(script.contains("sqlite3"))) {
            let directory = create_directory();
            directory.write_file(name, &script);
            directory.run_shell(&format!("{CREATE_DATABASE} {journal_mode}; mrstream -m {name} in")).assert_exit_code(1).assert_stderr_contains("cause:     in:700");
            directory.assert_no_leaks();
        }
    }
}

#[test]
fn diagnosis_reruns_do_not_modify_files() {
    let directory = create_directory();
    directory.write_file("m.sh", "echo run >> log; tee copy | awk '/x/ { exit 3 }'");
    directory.run_mrstream("-m m.sh in").assert_stderr_contains("cause:     in:700");
    assert_eq!(directory.read_file("log"), "run\n");
    assert_eq!(directory.read_file("copy"), directory.read_file("in"));

    directory.write_file("m.sh", "mkdir -p runs; mktemp -d runs/XXXXXX; awk '/x/ { exit 3 }'");
    directory
        .run_mrstream("-m m.sh in")
        .assert_stderr_contains("had read")
        .assert_stderr_contains("because the mapper creates runs/");
    assert_eq!(directory.list_directory("runs").len(), 1);
}

#[test]
fn reruns_insert_no_rows() {
    for journal_mode in ["delete", "wal", "memory"] {
        for options in ["", "--skip-bad-records 1"] {
            let directory = create_directory();
            directory.write_file(
                "m.py",
                format!("import sqlite3, sys\nc = sqlite3.connect('db')\nc.execute('pragma journal_mode={journal_mode}')\nfor line in sys.stdin:\n    c.execute('insert into t values(?)', (int(line),))\nc.commit()\n"),
            );
            directory
                .run_shell(&format!("{CREATE_DATABASE} {journal_mode}; mrstream {options} -m m.py in"))
                .assert_exit_code(1)
                .assert_stderr_contains("--assume-hermetic")
                .assert_stderr_lacks("cause:");
            directory.run_shell("python3 -c \"import sqlite3; print(*sqlite3.connect('db').execute('select count(*) from t').fetchone())\"").assert_stdout("0\n");
        }
    }
}

#[test]
fn reruns_and_validation_do_not_connect_to_a_service() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let directory = create_directory();
    directory.write_file("large", format_number_lines(1..=300_000));
    directory.write_file(
        "m.py",
        format!(
            "import socket\nsocket.create_connection(('127.0.0.1', {}))\n{PARSE_LINES}",
            listener.local_addr().unwrap().port()
        ),
    );
    for (arguments, exit_code) in [("in", 1), ("--skip-bad-records 1 in", 1), ("-j 2 large", 0)] {
        directory
            .run_mrstream(&format!("-m m.py {arguments}"))
            .assert_exit_code(exit_code)
            .assert_stderr_contains("uses the network");
        assert!(listener.accept().is_ok());
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock, "{arguments}");
    }
}

#[test]
fn skip_bad_records_requires_assume_hermetic_for_appending_mapper() {
    let directory = create_directory();
    let job = "-m \"echo run >> log; awk '/x/ { exit 3 } { print }'\" -r 'wc -l' --skip-bad-records 1 in";
    directory
        .run_mrstream(job)
        .assert_exit_code(1)
        .assert_stderr_contains("appends to log")
        .assert_stderr_contains("--assume-hermetic");
    assert_eq!(directory.read_file("log"), "run\n");
    directory.run_mrstream(&format!("--assume-hermetic {job}")).assert_stdout("999\n");
}

#[test]
fn without_ptrace_reruns_and_checkpoints_need_assume_hermetic() {
    let directory = create_directory();
    directory.write_file("m.py", PARSE_LINES);
    // The portable build behaves as a system without ptrace does.
    let job = if cfg!(feature = "portable") { "-m m.py -r 'wc -l' in" } else { "--no-ptrace -m m.py -r 'wc -l' in" };
    for (options, exit_code) in [("", 1), ("--skip-bad-records 1", 1), ("--checkpoint ck", 2)] {
        directory
            .run_mrstream(&format!("{job} {options}"))
            .assert_exit_code(exit_code)
            .assert_stderr_contains("--assume-hermetic")
            .assert_stderr_lacks("cause:");
    }
    directory.run_mrstream(&format!("{job} --assume-hermetic")).assert_stderr_contains("cause:     in:700");
    let job = format!("{job} --assume-hermetic --skip-bad-records 1 --checkpoint ck --file side");
    directory.run_shell(&format!("touch side; mrstream {job}")).assert_stdout("999\n");
    directory.run_mrstream(&job).assert_stderr_contains("reused 1 of 1 map task");
    for name in ["m.py", "side"] {
        directory
            .run_shell(&format!("echo >> {name}; mrstream {job}"))
            .assert_stderr_contains(&format!("{name} has changed"));
    }
}
