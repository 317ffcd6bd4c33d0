//! Tests of pipeline execution: steps, loops, checkpoints, and `check` and `trace` on pipelines.

use rustix::process::Signal;

use crate::support::{TestDirectory, send_signal, wait_until};

const HALVE_STEP: &str = r#"
[steps.halve]
input = "@previous"
mapper = """awk '{ n = int($1 / 2); print n; if (n) print "reporter:counter:My,left,1" > "/dev/stderr" }'"""
"#;

fn create_pipeline_directory(pipeline: &str) -> TestDirectory {
    TestDirectory::with_files(&[("job/p.toml", pipeline), ("job/in", "8\n40\n")])
}

#[test]
fn steps_read_paths_and_outputs_of_earlier_steps() {
    let directory = create_pipeline_directory(
        r#"
        [steps.first]
        input = "in"
        mapper = "tag.sh"
        output = "tagged"
        compress = "gzip"
        [steps.second]
        input = ["@first", { from = "t.csv", mapper = "cut -d, -f2" }]
        header = "skip"
        file = { ALL = "@first", PLAIN = "in" }
        reducer = "cat - $ALL $PLAIN"
    "#,
    );
    directory.write_file("job/tag.sh", "sed s/^/n/\n");
    directory.write_file("job/t.csv", "id,name\n1,ann\n");
    let expected = "ann\nn40\nn8\nn40\nn8\n8\n40\n";
    directory.run_mrstream("run job/p.toml --report report.json").assert_stdout(expected).assert_stderr_empty();
    assert_eq!(directory.list_directory("job/tagged"), ["_SUCCESS", "part-00000.gz"]);
    assert_eq!(directory.read_report()["steps"][1]["step"], "second");
    directory.run_mrstream("run job/p.toml").assert_exit_code(2).assert_stderr_contains("already exists");
    directory.run_mrstream("run job/p.toml --overwrite -o here").assert_stdout("");
    assert_eq!(directory.read_parts("here"), [expected]);
    directory.run_mrstream("run job/p.toml --overwrite --limit 1").assert_stdout("ann\nn8\nn8\n8\n40\n");
    directory.assert_no_leaks();
}

#[test]
fn parameter_values_are_substituted_literally() {
    let directory = create_pipeline_directory(
        r#"
        [params]
        file = "in"
        [steps.show]
        input = "{{ file }}"
        mapper = """printf '%s\\n' {{v}} 'a{{v}}' "b{{v}}" "$V" """
        env = { V = "{{v}}" }
        reducers = 0
    "#,
    );
    for value in ["plain", "a b", "$(touch pwned); `touch pwned` '\" \\ {{file}}", ""] {
        let output = directory
            .create_command(crate::support::BINARY)
            .args(["run", "job/p.toml", "--set", &format!("v={value}")])
            .output()
            .unwrap();
        crate::support::CommandOutput::new(value, output)
            .assert_stdout(format!("{value}\na{value}\nb{value}\n{value}\n"));
    }
    assert!(!directory.exists("job/pwned"));
    directory
        .run_mrstream("run job/p.toml --set v=1 --set fil=x")
        .assert_exit_code(2)
        .assert_stderr_contains("Did you mean file?");
}

#[test]
fn independent_steps_share_slots_and_memory_budget() {
    let format_step = |name: &str, mapper: &str| format!("[steps.{name}]\ninput = 'in'\nmapper = '{mapper}'\n");
    let format_barrier_step = |name: &str, peer_name: &str| {
        format_step(name, &format!("touch {name}; until [ -e {peer_name} ]; do sleep 0.01; done; echo {name}"))
    };
    let join_step = "[steps.both]\ninput = ['@a', '@b']\n";
    create_pipeline_directory(&(format_barrier_step("a", "b") + &format_barrier_step("b", "a") + join_step))
        .run_mrstream("run job/p.toml -j 2 --timeout 20s")
        .assert_stdout("a\nb\n");
    let format_exclusive_step = |name: &str| format_step(name, "mkdir lock && sleep 0.1 && rmdir lock && echo ok");
    create_pipeline_directory(&(format_exclusive_step("a") + &format_exclusive_step("b") + join_step))
        .run_mrstream("run job/p.toml -j 1")
        .assert_stdout("ok\nok\n");

    let directory =
        create_pipeline_directory(&(format_step("a", "seq 99999") + &format_step("b", "seq 99999") + join_step));
    directory.run_mrstream("run job/p.toml -j 2 --memory 8M --report report.json > /dev/null").assert_exit_code(0);
    let budgets: Vec<_> = directory.read_report()["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| step["memory"].as_u64().unwrap() >> 20)
        .collect();
    assert_eq!(budgets, [4, 4, 8]);
}

#[test]
fn failed_or_killed_pipeline_leaves_no_files_or_processes() {
    let directory = create_pipeline_directory(
        "[steps.a]\ninput='in'\noutput='a'\n[steps.slow]\ninput='in'\nmapper='touch ../started; sleep 100'\n[steps.b]\ninput='@a'\nmapper='{{m}}'\n[steps.c]\ninput=['@b','@slow']",
    );
    directory
        .run_mrstream("run job/p.toml -j 2 --set m=false")
        .assert_exit_code(1)
        .assert_stderr_contains_once("b: map-0 (@a/part-00000)");
    directory.assert_no_leaks();
    for signal in [Signal::INT, Signal::KILL] {
        directory.run_shell("rm -f started");
        let job = directory.spawn_mrstream("run job/p.toml --set m=cat");
        wait_until("the slow step has started", || directory.exists("started"));
        send_signal(job.pid(), signal);
        job.wait();
        wait_until("all output and temporary files are removed", || {
            directory.list_directory("job") == ["in", "p.toml"] && directory.list_temporary_files().is_empty()
        });
        directory.assert_no_leaks();
    }
}

#[test]
fn repeat_stops_on_times_counter_or_unchanged_output() {
    for (stop_condition, expected, round_count) in [
        ("times = 2", "10\n2\n", 2),
        ("max = 9, until = { counter = 'My,left' }", "0\n0\n", 6),
        ("max = 9, until = { counter = 'My,left', below = 2 }", "0\n2\n", 4),
        ("max = 7, until = 'unchanged'", "0\n0\n", 7),
    ] {
        let directory =
            create_pipeline_directory(&format!("{HALVE_STEP}repeat = {{ start = 'in', {stop_condition} }}"));
        directory.run_mrstream("run job/p.toml --report report.json").assert_stdout(expected);
        assert_eq!(directory.read_report()["steps"].as_array().unwrap().len(), round_count, "{stop_condition}");
    }
    create_pipeline_directory(&format!(
        "{HALVE_STEP}repeat = {{ start = 'in', max = 9, until = {{ counter = 'My,lfet' }} }}"
    ))
    .run_mrstream("run job/p.toml")
    .assert_exit_code(1)
    .assert_stderr_contains("They reported My,left");
    // Each replacement leaves the counter name in the mapper, but prevents the counter update from being recognized.
    let stop_condition = "repeat = { start = 'in', max = 9, until = { counter = 'My,left' } }";
    for (valid_fragment, invalid_fragment) in
        [("left,1", "left, 1"), ("counter:", "counters:"), (r#" > "/dev/stderr""#, "")]
    {
        create_pipeline_directory(&format!("{}{stop_condition}", HALVE_STEP.replace(valid_fragment, invalid_fragment)))
            .run_mrstream("run job/p.toml")
            .assert_exit_code(1)
            .assert_stderr_contains("counter");
    }
    let converged_directory = create_pipeline_directory(&format!("{HALVE_STEP}{stop_condition}"));
    converged_directory.write_file("job/in", "0\n");
    converged_directory
        .run_mrstream("run job/p.toml")
        .assert_stdout("0\n")
        .assert_stderr_contains("no task reported the counter My,left");
}

#[test]
fn multi_step_loop_sets_round_variable() {
    let directory = create_pipeline_directory(
        r#"
        [steps.mark]
        input = "in"
        file = { LAST = "@previous" }
        mapper = 'echo "$(head -1 $LAST)-$MRSTREAM_ROUND"'
        [steps.upper]
        input = "@mark"
        mapper = "sed s/$/x/"
        [steps.after]
        input = ["@mark", "@upper"]
        reducer = 'cat; echo ${MRSTREAM_ROUND-none}'
        [[repeat]]
        steps = ["mark", "upper"]
        start = "in"
        times = 3
    "#,
    );
    directory.run_mrstream("run job/p.toml").assert_stdout("8-1x-2x-3\n8-1x-2x-3x\nnone\n");
}

#[test]
fn unconverged_loop_fails_and_preserves_last_round_output() {
    let directory = create_pipeline_directory(&format!(
        "{HALVE_STEP}output = 'out'\nrepeat = {{ start = 'in', max = 2, until = 'unchanged' }}"
    ));
    for unconverged_directory in ["job/out-unconverged", "job/out-unconverged-2"] {
        directory
            .run_mrstream("run job/p.toml")
            .assert_exit_code(1)
            .assert_stderr_contains("did not converge in 2 rounds")
            .assert_stderr_contains(unconverged_directory);
        assert_eq!(directory.read_parts(unconverged_directory), ["10\n2\n"]);
    }
    assert!(!directory.exists("job/out"));
}

#[test]
fn checkpoint_reuses_tasks_of_every_step_and_round() {
    let directory = create_pipeline_directory(&format!(
        "{HALVE_STEP}repeat = {{ start = 'in', times = '{{{{n}}}}' }}\n[steps.last]\ninput = 'in'\nfile = {{ F = '@halve' }}\nreducer = 'r.sh'"
    ));
    let run_and_count_tasks = |setup_command: &str, round_count: u32, expected: &str| {
        directory
            .run_shell(&format!(
                "{setup_command}\nmrstream run job/p.toml --set n={round_count} --checkpoint ck --report report.json"
            ))
            .assert_stdout(expected);
        ["Launched map tasks", "Launched reduce tasks"].map(|name| directory.read_counter(name))
    };
    assert_eq!(run_and_count_tasks("echo 'cat $F' > job/r.sh", 2, "10\n2\n"), [3, 3]);
    assert_eq!(run_and_count_tasks("", 2, "10\n2\n"), [0, 0]);
    assert_eq!(run_and_count_tasks("echo 'tac $F' > job/r.sh", 2, "2\n10\n"), [0, 1]);
    assert_eq!(run_and_count_tasks("", 3, "5\n1\n"), [1, 2]);
    assert_eq!(run_and_count_tasks("echo 80 > job/in", 1, "40\n"), [2, 2]);
    assert_eq!(directory.list_directory("ck/jobs"), ["halve.1", "last"]);
}

#[test]
fn check_and_trace_accept_pipeline_files_and_step_option() {
    let directory = create_pipeline_directory(
        "[steps.good]\ninput = 'in'\nmapper = 'sed s/$/\\\\t1/'\noutput = 'out'\n[steps.bad]\ninput = '@good'\nmapper = 'nl'",
    );
    let output = directory.run_mrstream("check job/p.toml");
    assert!(
        output.assert_exit_code(1).stdout.contains("ok      good/splits")
            && output.stdout.contains("FAULT   bad/splits"),
        "{}",
        output.stdout
    );
    directory.run_mrstream("check job/p.toml --step good").assert_exit_code(0);
    directory.run_mrstream("check run job/p.toml --step nope").assert_exit_code(2).assert_stderr_contains("good, bad");
    let full_trace = directory.run_mrstream("trace job/p.toml").stdout;
    assert!(
        full_trace.contains("GOOD: MAP")
            && full_trace.contains("BAD: REDUCE")
            && full_trace.contains("[@good/part-00000]"),
        "{full_trace}"
    );
    assert!(!directory.run_mrstream("trace job/p.toml --step bad").stdout.contains("GOOD"));
    assert!(!directory.exists("job/out"));
    directory.assert_no_leaks();
}
