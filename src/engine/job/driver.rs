//! Runs a job's phases, and commits its output.

use std::sync::Arc;

use super::map_producer::MapProducer;
use super::prepare::PreparedJob;
use super::running_job::RunningJob;
use super::scheduler::run_phase;
use super::session::{EventListener, Session, StopReason};
use super::task_request::{ProducerItem, SendItem};
use crate::data::format::HeaderMode;
use crate::data::storage::{InputFile, check_unchanged};
use crate::engine::backend::{Backend, SlotRequest};
use crate::engine::spec::JobSpec;
use crate::engine::task::{EmptyPartitionPolicy, TaskInput};
use crate::model::counters::{self, Counters};
use crate::model::error::{Error, Result};
use crate::model::event::{Event, JobOutcome};
use crate::model::id::Phase;
use crate::util::text;

/// Runs one job in a new session.
pub fn run_job(spec: &JobSpec, backend: Arc<dyn Backend>, listener: &mut dyn EventListener) -> JobOutcome {
    let capabilities = backend.capabilities();
    Session::run(backend, listener, async |session| {
        if capabilities.has_queue {
            // Validate the job first, so that a usage error is reported before the backend's queue wait.
            let spec = JobSpec { checkpoint: None, ..spec.clone() };
            session.run_blocking(move || PreparedJob::new(&spec, 1, capabilities).map(|job| job.clean_up())).await?;
        }
        let request =
            SlotRequest { max_slots: spec.resources.max_slots, command_count: spec.count_concurrent_commands() };
        session.start_workers(request).await?;
        drive_job(session, spec, None).await.map(drop)
    })
}

/// Runs a job in `session`, whose workers have started. `step` is its index within a pipeline.
pub async fn drive_job(session: &Session<'_>, spec: &JobSpec, step: Option<usize>) -> Result<Counters, StopReason> {
    let slot_count = session.slot_pool().slot_count();
    let capabilities = session.backend.capabilities();
    let spec = spec.clone();
    let prepared = session.run_blocking(move || PreparedJob::new(&spec, slot_count, capabilities)).await?;
    session.register_process_groups(&prepared.context.process_groups);
    let mut job = RunningJob::new(session, step, prepared);
    let result = run_phases(&mut job).await;
    if result.is_err() {
        job.prepared.context.process_groups.enable_orphan_scan();
    }
    job.prepared.clean_up();
    result.map(|()| job.counters)
}

async fn run_phases(job: &mut RunningJob<'_, '_>) -> Result<(), StopReason> {
    let prepared = &job.prepared;
    let worker_memory = job.session.slot_pool().workers().iter().filter_map(|worker| worker.memory_budget()).min();
    job.emit_event(Event::JobStarted {
        job: prepared.settings.job_id,
        slot_count: prepared.settings.budget.slot_count,
        memory: worker_memory.unwrap_or(prepared.settings.budget.memory as u64),
        commands: prepared.spec.describe_commands(),
        map_count: prepared.planned_map_count,
        reducer_count: prepared.reducer_count,
    });
    for note in &prepared.notes {
        job.emit_event(Event::Note(note.clone()));
    }
    let backend = job.session.backend.clone();
    let files = prepared.list_files();
    job.session.run_blocking(move || backend.check_files(&files)).await?;

    run_map_phase(job).await?;
    if job.prepared.reducer_count > 0 {
        run_shuffle_and_reduce(job).await?;
    }
    commit_output(job).await?;
    if let Some(checkpoint) = &job.prepared.checkpoint {
        checkpoint.remove_unused_files();
    }
    Ok(())
}

async fn run_map_phase(job: &mut RunningJob<'_, '_>) -> Result<(), StopReason> {
    let planner = job.prepared.planner.clone();
    let inputs = planner.inputs.clone();
    let get_read_size =
        |input: &InputFile| input.size.filter(|_| planner.get_read_options(input).record_limit.is_none());
    let total_size = inputs.iter().map(get_read_size).sum();
    let may_have_header = |input: &&InputFile| {
        (input.has_extension("csv") || input.has_extension("tsv"))
            && planner.get_read_options(input).header == HeaderMode::Unknown
    };
    let possible_header_count = inputs.iter().filter(may_have_header).count() as u64;
    let plans = std::mem::take(&mut job.prepared.input_plans);
    let is_ordered = job.prepared.reducer_count == 0;
    let produce = move |send: SendItem| MapProducer::produce_tasks(&planner, plans, is_ordered, send);
    job.prepared.planned_map_count = run_phase(job, Phase::Map, total_size, produce).await?;
    if job.counters.get(counters::REJECTED_RECORDS) > 1
        && job.counters.get(counters::MAP_INPUT_RECORDS) <= possible_header_count
    {
        let message = "the mapper crashed on every record, so the failure is not caused by bad records\n\
                       Run the job without --skip-bad-records to see the error.";
        return Err(Error::Fatal(message.to_owned()).into());
    }
    job.session.run_blocking(move || inputs.iter().try_for_each(check_unchanged)).await
}

async fn run_shuffle_and_reduce(job: &mut RunningJob<'_, '_>) -> Result<(), StopReason> {
    job.emit_event(Event::PhaseStarted { phase: Phase::Shuffle, bytes: None });
    let context = job.prepared.context.clone();
    let has_remote_reducers = !job.prepared.capabilities.shares_driver_memory;
    let shuffle = job.session.run_blocking(move || context.store.finish_map_phase(has_remote_reducers)).await?;
    job.emit_event(Event::CountersAdded(shuffle.counters));
    job.emit_event(Event::PhaseFinished { phase: Phase::Shuffle });

    let context = job.prepared.context.clone();
    let location = shuffle.location.clone();
    let skips_empty_partitions = job.prepared.settings.empty_partition_policy == EmptyPartitionPolicy::SkipTask;
    let produce = move |send: SendItem| {
        for keys in shuffle.partitions {
            if !(skips_empty_partitions && context.store.is_partition_empty(&location, &keys)?) {
                send(ProducerItem::Task(TaskInput::Reduce { location: location.clone(), keys }.into()))?;
            }
        }
        Ok(())
    };
    run_phase(job, Phase::Reduce, Some(shuffle.byte_count), produce).await?;
    let context = job.prepared.context.clone();
    let release = move || {
        context.store.release_map_output(&shuffle.location);
        Ok(())
    };
    job.session.run_blocking(release).await
}

async fn commit_output(job: &mut RunningJob<'_, '_>) -> Result<(), StopReason> {
    let bad_records: Vec<_> = std::mem::take(&mut job.bad_records).into_values().flatten().collect();
    let mut listing = Vec::new();
    for record in &bad_records {
        listing.extend([record.location.as_bytes(), b"\t", record.text(), b"\n"].concat());
    }
    let committer = job.prepared.committer.clone();
    let has_listing = job.session.run_blocking(move || committer.prepare_commit(&listing)).await?;
    // The commit does not await, so no signal is handled between the commit and setting the exit status.
    job.prepared.committer.commit_job()?;

    if !bad_records.is_empty() {
        let count = text::format_count(job.counters.get(counters::REJECTED_RECORDS), "record");
        let mut warning = format!("skipped {count} that crashed the mapper");
        if has_listing {
            warning += "; see _rejected in the output";
        } else {
            warning += ":";
            for record in &bad_records {
                warning += &format!("\n{}\t{}", record.location, text::escape_bytes(record.text()));
            }
        }
        job.emit_event(Event::Warning(warning));
    }
    Ok(())
}
