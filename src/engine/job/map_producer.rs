//! Converts a job's input plans to map tasks. An input's later splits are deferred until its first task reports a
//! `ValidationResult`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use bstr::BString;

use super::task_request::{ProducerItem, SendItem, TaskRequest};
use crate::data::format::HeaderMode;
use crate::data::input::{FilePlan, FileSplit, InputPlan, Split, SplitPlanner, SplitPolicy, SplitSequence};
use crate::data::records::Framing;
use crate::data::storage::InputFile;
use crate::engine::task::{SplitRole, TaskInput};
use crate::model::error::{Error, Result};
use crate::model::event::Event;
use crate::model::split_validation::{CheckMethod, SplitDecision, ValidationResult};
use crate::process::trace::UNTRACEABLE;
use crate::util::parallel::map_parallel;

/// The maximum number of inputs that are split concurrently. Each uses file descriptors, a decoder and temporary files.
const MAX_OPEN_INPUTS: usize = 8;

/// Sends a job's map tasks to the scheduler.
pub struct MapProducer<'a> {
    planner: &'a SplitPlanner,
    send: SendItem<'a>,
    /// Whether the task order determines the order of the job's output.
    is_ordered: bool,
    open_inputs: Vec<OpenInput<'a>>,
    group_count: usize,
    /// Whether splitting has been refused for any input and reported in a note.
    has_refused: bool,
}

/// An input with splits that have not been sent to the scheduler.
struct OpenInput<'a> {
    sequence: SplitSequence<'a>,
    /// The receiver for the first task's `ValidationResult`. `None` after the validation result has been received.
    validation_receiver: Option<mpsc::Receiver<ValidationResult>>,
    /// The split group's ID and failure flag, if the input is validated.
    group: Option<(usize, Arc<AtomicBool>)>,
    method: Option<CheckMethod>,
    /// The output for the sample of the second split, until the task of that split has been sent.
    second_output: Option<BString>,
    /// The undeclared header that this input's mappers require.
    header: Option<BString>,
}

impl<'a> MapProducer<'a> {
    pub fn produce_tasks(
        planner: &'a SplitPlanner,
        plans: Vec<InputPlan>,
        is_ordered: bool,
        send: SendItem<'a>,
    ) -> Result<()> {
        let mut producer =
            Self { planner, send, is_ordered, open_inputs: Vec::new(), group_count: 0, has_refused: false };
        for plan in plans {
            match plan {
                InputPlan::Single(split) => producer.send_split(split)?,
                InputPlan::Divided(input, plan) => producer.open_input(&input, plan)?,
            }
        }
        producer.drain_inputs()
    }

    fn send_split(&self, split: Split) -> Result<()> {
        (self.send)(ProducerItem::Task(TaskInput::Map(split).into()))
    }

    /// Opens `input`, and sends its first task if the remaining splits depend on that task's `ValidationResult`.
    fn open_input(&mut self, input: &InputFile, plan: FilePlan) -> Result<()> {
        let planner = self.planner;
        let needs_validation = planner.needs_validation(input);
        // An ordered job reuses an earlier refusal, because validating each input in turn would serialise the inputs.
        let inherits_refusal = self.is_ordered && self.has_refused && !planner.stores_task_output;
        let has_no_benefit = planner.slot_count == 1 && !planner.stores_task_output;
        let mut sequence = SplitSequence::open(planner, input, plan)?;
        if planner.policy == SplitPolicy::Never || (needs_validation && (inherits_refusal || has_no_benefit)) {
            return self.send_split(sequence.create_unsplit()?.expect("no split has been taken"));
        }
        let needs_probe = planner.policy != SplitPolicy::Auto
            && !planner.skips_validation
            && planner.may_have_state[input.source_index]
            && planner.get_read_options(input).header == HeaderMode::Unknown;
        let second = if needs_validation || needs_probe { sequence.peek_split(1)? } else { None };
        let mut open_input = OpenInput {
            sequence,
            validation_receiver: None,
            group: None,
            method: None,
            second_output: None,
            header: None,
        };
        match second {
            Some(second) => self.send_first_task(&mut open_input, second.into(), needs_validation)?,
            None if needs_validation => {
                return self.send_split(open_input.sequence.create_unsplit()?.expect("no split has been taken"));
            }
            None => {}
        }
        self.open_inputs.push(open_input);
        let may_interleave = !self.is_ordered && planner.policy == SplitPolicy::Auto && input.size.is_some();
        if may_interleave && self.open_inputs.len() < planner.slot_count.min(MAX_OPEN_INPUTS) {
            Ok(())
        } else {
            self.drain_inputs()
        }
    }

    fn send_first_task(&mut self, open_input: &mut OpenInput, second: Box<FileSplit>, is_lead: bool) -> Result<()> {
        let sequence = &mut open_input.sequence;
        let first = sequence.take_split()?.expect("there is a second split");
        let mut request = if is_lead {
            let has_failed = Arc::<AtomicBool>::default();
            let group = self.group_count;
            self.group_count += 1;
            open_input.group = Some((group, has_failed.clone()));
            (self.send)(ProducerItem::GroupStart { group, input_name: sequence.input.name.clone(), has_failed })?;
            let split_role =
                SplitRole::Lead { remainder: sequence.create_remainder(&first)?, first: first.into(), second };
            let input = TaskInput::Map(sequence.create_unsplit()?.expect("the first split is retained"));
            TaskRequest { split_role, split_group: Some(group), ..input.into() }
        } else {
            TaskRequest { split_role: SplitRole::HeaderProbe { second }, ..TaskInput::Map(first.into()).into() }
        };
        let (sender, validation_receiver) = mpsc::channel();
        request.validation_sender = Some(sender);
        open_input.validation_receiver = Some(validation_receiver);
        (self.send)(ProducerItem::Task(request))
    }

    /// Sends all remaining tasks of the open inputs.
    fn drain_inputs(&mut self) -> Result<()> {
        while !self.open_inputs.is_empty() {
            let mut unfinished_inputs = Vec::new();
            for mut open_input in std::mem::take(&mut self.open_inputs) {
                if self.receive_validation(&mut open_input)? && self.send_ready_splits(&mut open_input)? {
                    unfinished_inputs.push(open_input);
                } else if let Some((group, _)) = open_input.group {
                    // If splitting was refused, the first task maps the remainder of the input.
                    let unsplit =
                        if open_input.method.is_some() { open_input.sequence.create_unsplit()? } else { None };
                    (self.send)(ProducerItem::GroupEnd { group, unsplit })?;
                }
            }
            // Decoding limits the rate of compressed inputs, so they are decoded in parallel.
            let thread_count = unfinished_inputs.len();
            let read_ahead = |mut open_input: OpenInput<'a>| {
                open_input.sequence.peek_split(usize::from(open_input.group.is_some())).map(|_| open_input)
            };
            self.open_inputs =
                map_parallel(unfinished_inputs, thread_count, read_ahead).into_iter().collect::<Result<_>>()?;
        }
        Ok(())
    }

    /// Waits for any pending `ValidationResult` of `open_input`. Returns whether the input is split.
    fn receive_validation(&mut self, open_input: &mut OpenInput) -> Result<bool> {
        let Some(validation_receiver) = open_input.validation_receiver.take() else { return Ok(true) };
        let input = &open_input.sequence.input;
        let mut decision =
            SplitDecision { input: input.name.clone(), is_split: true, header_line_count: 0, reason: None };
        match validation_receiver.recv().map_err(|_| Error::Cancelled)? {
            ValidationResult::Accepted { header, method, second_output } => {
                open_input.second_output = second_output;
                let repeated_header = header.as_ref().or(open_input.sequence.declared_header.as_ref());
                decision.header_line_count = repeated_header.map_or(0, |header| Framing::Lines.count_records(header));
                open_input.header = header;
                open_input.method = Some(method);
            }
            ValidationResult::Refused(_) if open_input.group.is_none() && open_input.sequence.looks_like_table => {
                SplitPlanner::refuse_header(input, "the job's split settings")?;
            }
            ValidationResult::Refused(_) if open_input.group.is_none() => return Ok(true),
            ValidationResult::Refused(None) => return Ok(false),
            ValidationResult::Refused(Some(reason)) => {
                decision.is_split = false;
                decision.reason = Some(format!("the mapper {reason}"));
                if self.planner.is_unbalanced() && !std::mem::replace(&mut self.has_refused, true) {
                    let remedy = if reason.starts_with(UNTRACEABLE) {
                        "--assume-hermetic validates it without tracing"
                    } else {
                        "--force-split splits it without validation"
                    };
                    (self.send)(ProducerItem::Event(Event::Note(format!("{}; {remedy}", decision.describe()))))?;
                }
            }
        }
        let is_split = decision.is_split;
        (self.send)(ProducerItem::Event(Event::SplitDecided(decision)))?;
        Ok(is_split)
    }

    /// Sends the splits of `open_input` that need no further reading. Returns whether any splits remain.
    fn send_ready_splits(&self, open_input: &mut OpenInput) -> Result<bool> {
        let OpenInput { sequence, group, method, second_output, header, .. } = open_input;
        let add_header = |mut file_split: FileSplit| {
            file_split.header = header.clone().or(file_split.header);
            file_split
        };
        let has_failed = || group.as_ref().is_some_and(|(_, has_failed)| has_failed.load(Relaxed));
        // A `SplitRole::Member` task checks its boundary with the next split, so the next split must be ready.
        while !has_failed() && sequence.has_ready_split(group.is_some()) {
            let Some(file_split) = sequence.take_split()? else { break };
            let mut request = TaskRequest::from(TaskInput::Map(add_header(file_split).into()));
            if let Some(((group, _), method)) = group.as_ref().zip(*method) {
                request.split_role = SplitRole::Member {
                    method,
                    sample_output: second_output.take(),
                    next: sequence.peek_split(0)?.map(|next| add_header(next).into()),
                };
                request.split_group = Some(*group);
            }
            (self.send)(ProducerItem::Task(request))?;
        }
        Ok(!has_failed() && !sequence.is_exhausted())
    }
}
