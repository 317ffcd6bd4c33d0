//! Sends signals to the driver and its children at seeded random times. `CHAOS_RUNS` sets the run count (default 60).

use std::time::Instant;

use rustix::process::Signal;

use crate::support::{TestDirectory, format_number_lines, send_signal, wait_until};

#[test]
fn random_signals_leave_complete_or_no_output_and_no_processes() {
    let run_count = std::env::var("CHAOS_RUNS").map_or(60, |run_count| run_count.parse().unwrap());
    let directory = TestDirectory::with_files(&[("in", &format_number_lines(1..=30_000))]);
    let arguments = "-j 3 -R 3 --split-size 30K --memory 600K -m 'tr 0-9 a-j | cut -c 1-4' -c cat -r 'uniq -c' --no-diagnose -o out in";
    let start_time = Instant::now();
    directory.spawn_mrstream(arguments).wait().assert_exit_code(0);
    let baseline_duration = start_time.elapsed();
    let expected = directory.read_parts("out");

    let mut complete_count = 0;
    let mut absent_count = 0;
    for seed in 0..run_count {
        let mut rng = fastrand::Rng::with_seed(seed);
        let _ = std::fs::remove_dir_all(directory.path("out"));
        let job = directory.spawn_mrstream(&format!("{arguments} --attempts {}", rng.u8(1..=3)));
        let mut driver_was_signaled = false;
        for _ in 0..rng.u8(1..=3) {
            std::thread::sleep(baseline_duration.mul_f64(rng.f64() * 0.7));
            let signal = rng.choice([Signal::KILL, Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP]).unwrap();
            let is_not_watchdog = |pid: i32| {
                std::fs::read(format!("/proc/{pid}/cmdline"))
                    .is_ok_and(|command_line| !command_line.ends_with(b"__watchdog\0"))
            };
            let children: Vec<_> = directory
                .list_processes()
                .into_iter()
                .map(|(pid, _)| pid)
                .filter(|&pid| pid != job.pid() && is_not_watchdog(pid.as_raw_pid()))
                .collect();
            let target_pid = rng.choice(children).filter(|_| rng.u8(..4) > 0).unwrap_or(job.pid());
            driver_was_signaled |= target_pid == job.pid();
            send_signal(target_pid, signal);
        }
        let output = job.wait();
        if directory.exists("out") {
            // A signal may terminate the driver between the commit and its exit.
            assert!(
                output.status.success() || (driver_was_signaled && output.status.code().is_none()),
                "seed {seed}: {}",
                output.stderr
            );
            assert!(directory.exists("out/_SUCCESS") && directory.read_parts("out") == expected, "seed {seed}");
            complete_count += 1;
        } else {
            assert!(!output.status.success(), "seed {seed}");
            absent_count += 1;
        }
        wait_until("all processes have exited", || directory.list_processes().is_empty());
    }
    println!("{complete_count} runs were exact, and {absent_count} left no output");
    assert!(absent_count > 0);
    directory.run_shell("rm -rf out; mrstream -o out in").assert_exit_code(0);
    directory.assert_no_leaks();
}
