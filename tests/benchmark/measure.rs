//! Time, CPU and memory of other processes.

use std::{
    fs,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use harness::process::expect_stdout;

pub struct CommandRun {
    pub seconds: f64,
    pub megabytes: f64,
    pub output: String,
}

pub fn compute_median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn read_cpu_seconds(process_id: u32) -> f64 {
    let read_nanoseconds = |task: fs::DirEntry| {
        fs::read_to_string(task.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    fs::read_dir(format!("/proc/{process_id}/task"))
        .unwrap()
        .flatten()
        .filter_map(read_nanoseconds)
        .sum::<f64>()
        / 1e9
}

/// The peak resident memory of the process so far, or `None` if it has exited.
pub fn read_peak_megabytes(process_id: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process_id}/status")).ok()?;
    let kilobytes: f64 = status
        .split("VmHWM:")
        .nth(1)?
        .split_whitespace()
        .next()?
        .parse()
        .ok()?;
    Some(kilobytes / 1024.0)
}

/// Runs `command` to completion. Its output must fit in a pipe's buffer.
pub fn run_command(command: Command) -> CommandRun {
    run_command_with_stdout(command, Stdio::piped())
}

pub fn run_command_with_stdout(mut command: Command, output: Stdio) -> CommandRun {
    let started_at = Instant::now();
    let mut child = command.stdout(output).spawn().unwrap();
    let mut megabytes = 0.0;
    while child.try_wait().unwrap().is_none() {
        megabytes = read_peak_megabytes(child.id()).unwrap_or(megabytes);
        thread::sleep(Duration::from_millis(2));
    }
    CommandRun {
        seconds: started_at.elapsed().as_secs_f64(),
        megabytes,
        output: expect_stdout(child.wait_with_output().unwrap()),
    }
}
