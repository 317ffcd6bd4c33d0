//! Tests of `--backend slurm` that need no cluster. The tests in tests/slurm use one.

use crate::support::{BINARY, TestDirectory};

#[test]
fn dry_run_prints_slurm_commands() {
    let directory = TestDirectory::with_files(&[
        ("in", "x\n"),
        ("p.toml", "backend='slurm'\nwork-dir='w'\nnodes=2\n[steps.a]\ninput='in'"),
    ]);
    let get_dry_run_output = |command: &str| {
        directory.run_shell(&format!("unset SLURM_JOB_ID; {command} --dry-run")).assert_exit_code(0).stdout.clone()
    };
    let job = "mrstream --backend slurm --nodes 3 --work-dir w --slurm-arg '-p short' --slurm-arg=--comment=a\\ b in";
    assert!(
        get_dry_run_output(job)
            .contains("salloc --job-name=mrstream --no-kill --nodes=3 --exclusive -p short '--comment=a b' sh")
    );
    assert!(get_dry_run_output(&format!("{job} -j 4")).contains("--cpus-per-task=4 -p"));
    assert!(get_dry_run_output(&format!("SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n1 {job}")).contains("srun --jobid=7"));
    assert!(get_dry_run_output("mrstream run p.toml").contains("--nodes=2"));
    assert!(!directory.exists("w"));
    directory.run_mrstream("run p.toml --backend local").assert_stdout("x\n");
}

#[test]
fn usage_errors_are_reported_before_allocation() {
    let directory = TestDirectory::with_files(&[("in", "x\n")]);
    directory.run_mrstream("--nodes 2 in").assert_exit_code(2).assert_stderr_contains("requires --backend slurm");
    directory.run_mrstream("--backend slurm in").assert_exit_code(2).assert_stderr_contains("requires --work-dir");
    let job = format!("unset SLURM_JOB_ID; PATH=/nowhere '{BINARY}' --backend slurm --work-dir w");
    directory.run_shell(&format!("{job} absent")).assert_exit_code(2).assert_stderr_contains("absent does not exist");
    directory.run_shell(&format!("{job} in")).assert_exit_code(2).assert_stderr_contains("requires salloc");
}
