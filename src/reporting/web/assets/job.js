// The page of one job, or of one step of a pipeline. A section whose render function returns null is hidden.

/** The element names of an attempt array, in the order of `build_attempt` in page_data.rs. */
const ATTEMPT_FIELDS = [
  "index",
  "label",
  "phase",
  "status",
  "slot",
  "node",
  "start",
  "end",
  "input",
  "recordCounts",
  "logLineCount",
  "message",
];

/** The tabs of the attempt table, each with the function that selects and orders its rows. */
const ATTEMPT_TABS = {
  "In order": (attempts) => attempts,
  Slowest: (attempts) => attempts.toSorted((a, b) => b.end - b.start - (a.end - a.start)),
  Failed: (attempts) => attempts.filter(({ status }) => status === "failed" || status === "lost"),
  "With a log": (attempts) => attempts.filter(({ logLineCount }) => logLineCount > 0),
};

const SECTION_IDS = [
  "overview",
  "failure",
  "advice",
  "steps",
  "progress",
  "flow",
  "timeline",
  "partitions",
  "notes",
  "attempts",
  "counters",
];
const SECTION_CLASSES = { overview: ".borderless", failure: ".failure", advice: ".advice" };

const INITIAL_ATTEMPT_ROWS = 15;
const MAX_STEP_ROWS = 300;
const MAX_HOT_KEY_ROWS = 5;
const MAX_COUNTER_GROUPS = 100;
const MAX_COUNTERS_PER_GROUP = 200;

const parseAttempt = (values) => Object.fromEntries(values.map((value, index) => [ATTEMPT_FIELDS[index], value]));
const formatRunName = (job) => `${job.planned_steps ? "Pipeline" : "Job"} ${job.id}`;
const renderDefinition = (term, ...content) => [createElement("dt", term), createElement("dd", content)];

function renderOverview(job) {
  const renderTile = (name, value) => createElement("div", createElement("span", name), createElement("b", value));
  const commandCpuSeconds = job.cpu_seconds.mapper + job.cpu_seconds.combiner + job.cpu_seconds.reducer;
  const failedAttemptCount = getCounter(job, "Failed map tasks") + getCounter(job, "Failed reduce tasks");
  return [
    createElement("div.title", createElement("h1", job.title ?? formatRunName(job)), renderBadge(job.status)),
    createElement("pre.command", job.command),
    createElement("p.muted", `Started ${formatDate(job.started)} in ${job.directory} on ${job.host}`),
    createElement(
      "div.tiles",
      renderTile("Elapsed", formatDuration(job.seconds.total)),
      renderTile("Map tasks", formatNumber(job.map_task_count)),
      renderTile("Reduce tasks", formatNumber(job.reduce_task_count)),
      renderTile("Failed attempts", formatNumber(failedAttemptCount)),
      renderTile("Scripts' CPU", formatDuration(commandCpuSeconds)),
      job.cpu_seconds.mrstream > 0 && renderTile("mrstream's CPU", formatDuration(job.cpu_seconds.mrstream)),
    ),
  ];
}

function renderFailure(job, attempts, openLog) {
  if (job.status === "lost") {
    const explanation = "Its process ended without recording an outcome, as after kill -9 or a reboot.";
    return [renderHeading("This job was lost"), createElement("p", explanation)];
  }
  const { failure } = job;
  if (!failure) {
    return job.status === "failed" ? [renderHeading("The job failed"), createElement("pre", job.error)] : null;
  }
  const attempt = attempts.find(({ index }) => index === failure.attempt_index);
  const logButton = attempt && createElement("button", { onclick: () => openLog(attempt) }, "Open its log");
  const nodeSuffix = attempt?.node ? ` on ${attempt.node}` : "";
  return [
    renderHeading(capitalizeText(failure.title), logButton),
    createElement(
      "dl",
      renderDefinition("Command", createElement("code", failure.command)),
      attempt && renderDefinition("Task", `${attempt.label} (${attempt.input})${nodeSuffix}`),
      failure.likely_reason && renderDefinition("Likely", failure.likely_reason),
      failure.cause && renderCause(failure.cause),
      failure.stderr.length > 0 && renderDefinition("Stderr", createElement("pre", failure.stderr.join("\n"))),
      failure.reproduce_command && renderDefinition("To reproduce", createElement("pre", failure.reproduce_command)),
    ),
  ];
}

function renderCause(cause) {
  const record = cause.record_lines.length > 0 && createElement("pre.record", cause.record_lines.join("\n"));
  return renderDefinition(capitalizeText(cause.label), cause.text, record);
}

function formatPhaseTasks(phase, isActive) {
  if (phase.name === "shuffle") return "";
  const taskCount = Math.max(phase.planned_task_count, phase.completed_task_count + phase.running_task_count);
  const prefix = phase.is_finished ? "" : `${formatNumber(phase.completed_task_count)} of `;
  const suffix = isActive ? `, ${phase.running_task_count} running` : "";
  return prefix + formatCount(taskCount, "task") + suffix;
}

function renderProgress(job) {
  if (job.phases.length === 0) return null;
  const rows = job.phases.map((phase) => {
    const isActive = job.status === "running" && !phase.is_finished;
    const fraction = getPhaseProgress(phase);
    const progress = fraction === null ? formatBytes(phase.processed_bytes) : formatPercent(Math.min(1, fraction));
    return [
      createElement("b", capitalizeText(phase.name)),
      renderBar(phase.name, isActive ? fraction : (fraction ?? 0)),
      createElement("span.number", progress),
      createElement("span.muted", formatPhaseTasks(phase, isActive)),
      createElement("span.number", formatDuration(phase.seconds)),
    ];
  });
  if (job.status === "running" && job.reduce_task_count > 0 && !hasReducePhase(job)) {
    rows.push([
      createElement("b", "Reduce"),
      renderBar("reduce", 0),
      createElement("span"),
      createElement("span.muted", `${formatCount(job.reduce_task_count, "task")} pending`),
      createElement("span"),
    ]);
  }
  return [renderHeading("Progress"), createElement("div.phases", rows)];
}

function renderStepRow(job, step, stepIndex) {
  const href = `#/job/${job.id}/${stepIndex}`;
  const barStyle = {
    marginLeft: formatPercent(step.start / job.seconds.total).replace("<", ""),
    width: `${(100 * step.seconds) / job.seconds.total}%`,
  };
  const bar = createElement(step.status === "failed" ? "div.failed" : "div.map", { style: barStyle });
  return createElement(
    "tr.link",
    { onclick: () => (location.hash = href) },
    createElement("td", createElement("a", { href }, step.name)),
    renderNumberCell(step.round),
    createElement("td", renderBadge(step.status)),
    step.record_counts.map(renderNumberCell),
    createElement("td.number", formatDuration(step.seconds)),
    createElement("td.wide", createElement("div.bar.plain", bar)),
    createElement("td.muted", step.round_state),
  );
}

function renderSteps(job) {
  if (!job.planned_steps) return null;
  const rows = job.steps.map((step, index) => renderStepRow(job, step, index));
  const omittedCount = rows.length - MAX_STEP_ROWS;
  if (omittedCount > 0) {
    const placeholder = createElement("td.muted", { colspan: 8 }, `${formatNumber(omittedCount)} more rounds`);
    rows.splice(MAX_STEP_ROWS / 2, omittedCount, createElement("tr", placeholder));
  }
  for (const name of job.planned_steps) {
    if (job.steps.some((step) => step.name === name)) continue;
    const status = createElement("td.muted", { colspan: 6 }, job.status === "running" ? "waiting" : "not run");
    rows.push(createElement("tr", createElement("td", name), createElement("td"), status));
  }
  const columns = ["Step", "#Round", "Status", "#Records in", "#Records out", "#Elapsed", "When", ""];
  return [renderHeading("Steps"), renderTable(columns, rows)];
}

function renderHotKeys(hotKeys, totalRecordCount) {
  const rows = hotKeys
    .slice(0, MAX_HOT_KEY_ROWS)
    .map(([{ key, records: recordCount }, partitionIndex]) =>
      createElement(
        "tr",
        createElement("td.key", createElement("code", key || "(empty)")),
        createElement("td.number", partitionIndex),
        renderNumberCell(recordCount),
        createElement("td.number", formatPercent(recordCount / totalRecordCount)),
        createElement("td.share", renderBar("hot", recordCount / totalRecordCount)),
      ),
    );
  return renderTable(["Hot keys", "#Partition", "#Records", "#Share", ""], rows);
}

function renderPartitions(job, width) {
  const partitions = job.partitions.map(([index, recordCount, byteCount]) => ({ index, recordCount, byteCount }));
  const hasChart = partitions.length > 1;
  if (!hasChart && !job.hot_keys) return null;
  const totalRecordCount = getCounter(job, "Reduce input records");
  const maxRecordCount = partitions.reduce((max, { recordCount }) => Math.max(max, recordCount), 0);
  const maxPercent = formatPercent(maxRecordCount / totalRecordCount || 0);
  const caption = `The largest of ${formatNumber(partitions.length)} has ${maxPercent} of the records`;
  const hasTwoColumns = job.hot_keys && hasChart && width > 900;
  return [
    renderHeading("Partitions", hasChart && createElement("span.muted", caption)),
    createElement(
      hasTwoColumns ? "div.two-columns" : "div",
      hasChart && renderPartitionChart(partitions, hasTwoColumns ? width / 2 - 16 : width),
      job.hot_keys && renderHotKeys(job.hot_keys, totalRecordCount),
    ),
  ];
}

function renderAttemptRow(attempt, hasNodeColumn, openLog) {
  const hasMessage = attempt.message && attempt.status !== "succeeded";
  const message = hasMessage && createElement("span.muted", ` · ${attempt.message}`);
  const logButton =
    attempt.logLineCount > 0 && createElement("button.text-button", formatCount(attempt.logLineCount, "line"));
  const [inputRecordCount, outputRecordCount] = attempt.recordCounts ?? [];
  return createElement(
    "tr.link",
    { onclick: () => openLog(attempt) },
    createElement("td", attempt.label),
    createElement("td", renderBadge(attempt.status)),
    hasNodeColumn && createElement("td", attempt.node),
    createElement("td.clip", { title: attempt.message ?? attempt.input }, attempt.input, message),
    renderNumberCell(inputRecordCount),
    renderNumberCell(outputRecordCount),
    createElement("td.number", formatDuration(attempt.end - attempt.start)),
    createElement("td", logButton),
  );
}

/** Renders the attempt table. `tableState` is `{ tab, maxRows }`, and `setTableState` changes it and renders again. */
function renderAttempts(attempts, tableState, setTableState, openLog) {
  if (attempts.length === 0) return null;
  const { tab: activeTab, maxRows } = tableState;
  const tabButtons = Object.keys(ATTEMPT_TABS).map((tab) => {
    const selectTab = () => setTableState({ tab, maxRows: INITIAL_ATTEMPT_ROWS });
    return createElement("button", { "aria-pressed": tab === activeTab, onclick: selectTab }, tab);
  });
  const selectedAttempts = ATTEMPT_TABS[activeTab](attempts);
  const hasNodeColumn = attempts.some(({ node }) => node);
  const columns = [
    "Task",
    "Status",
    hasNodeColumn && "Node",
    "Input",
    "#Records in",
    "#Records out",
    "#Elapsed",
    "Log",
  ];
  const rows = selectedAttempts.slice(0, maxRows).map((attempt) => renderAttemptRow(attempt, hasNodeColumn, openLog));
  const showMoreRows = () => setTableState({ tab: activeTab, maxRows: maxRows * 5 });
  return [
    renderHeading("Attempts", createElement("div.tabs", tabButtons)),
    rows.length === 0 ? createElement("p.empty", "None.") : renderTable(columns.filter(Boolean), rows),
    selectedAttempts.length > maxRows &&
      createElement("button.more", { onclick: showMoreRows }, `Show more of ${formatNumber(selectedAttempts.length)}`),
  ];
}

function renderCounterGroup([groupName, counters]) {
  const rows = Object.entries(counters)
    .slice(0, MAX_COUNTERS_PER_GROUP)
    .map(([name, value]) => createElement("tr", createElement("td.clip", name), renderNumberCell(value)));
  // A leading "#" in `groupName` would mark the column as numeric.
  return renderTable([groupName.replace(/^#/, " #"), "#"], rows);
}

function renderCounters(job) {
  const tables = Object.entries(job.counters).slice(0, MAX_COUNTER_GROUPS).map(renderCounterGroup);
  return [renderHeading("Counters"), createElement("div.columns", tables)];
}

function renderMessageList(title, messages) {
  if (messages.length === 0) return null;
  const items = messages.map((message) => createElement("li", capitalizeText(message)));
  return [renderHeading(title), createElement("ul", items)];
}

function renderFlowSection(job, width) {
  const hasCompletedTask = job.phases[0]?.completed_task_count > 0;
  if (job.planned_steps || !hasCompletedTask) return null;
  return [renderHeading("Data flow"), createElement("div.scroll", renderFlowChart(job, width))];
}

function renderTimelineSection(job, attempts, width, openLog) {
  if (attempts.length === 0) return null;
  const isUsed = (category) => attempts.some(({ phase, status }) => category === phase || category === status);
  const renderLegendItem = (category) => createElement("span", createElement(`i.${category}`), category);
  return [
    renderHeading("Timeline", createElement("div.legend", TIMELINE_CATEGORIES.filter(isUsed).map(renderLegendItem))),
    createElement("div.scroll", renderTimeline(job, attempts, width, openLog)),
  ];
}

/** Fetches the stderr of `attempt` into the log dialog. It does not open the dialog. */
async function loadLog(jobId, attempt) {
  const dialog = document.getElementById("log");
  const lines = (await fetchJson(`jobs/${jobId}/logs/${attempt.index}`)) ?? [];
  const details = [attempt.input, attempt.node && `on ${attempt.node}`, attempt.message];
  dialog.attempt = attempt;
  updateElement(dialog, [jobId, attempt.index, attempt.status, lines], () => [
    renderHeading(
      attempt.label,
      renderBadge(attempt.status),
      createElement("button.close", { onclick: () => dialog.close() }, "Close"),
    ),
    createElement("p.muted", details.filter(Boolean).join(" · ")),
    lines.length > 0
      ? createElement("pre", lines.join("\n"))
      : createElement("p.empty", "Nothing was written to stderr."),
  ]);
}

/** Creates the page of job `jobId` in `container`. `stepIndex`, if defined, selects one step of a pipeline. */
function createJobPage(container, jobId, stepIndex) {
  const sections = {};
  for (const id of SECTION_IDS) {
    sections[id] = createElement(`section${SECTION_CLASSES[id] ?? ""}`, { id, hidden: "" });
  }
  container.replaceChildren(...Object.values(sections));
  const dialog = document.getElementById("log");
  let tableState = { tab: "In order", maxRows: INITIAL_ATTEMPT_ROWS };

  async function openLog(attempt) {
    await loadLog(jobId, attempt);
    dialog.showModal();
  }

  function renderJob(job) {
    const attempts = job.attempts.map(parseAttempt);
    const width = Math.max(520, sections.overview.parentNode.clientWidth - 42);
    // The dependencies of the sections that change while the job runs.
    const liveState = [job.status, job.seconds.total, width];
    const notes = [job.status === "running" && job.wait_reason, ...job.notes].filter(Boolean);
    const setTableState = (newState) => {
      tableState = newState;
      renderJob(job);
    };

    if (job.title) setBreadcrumbs([{ name: `Pipeline ${job.id}`, href: `#/job/${job.id}` }, { name: job.title }]);
    else setBreadcrumbs([{ name: formatRunName(job) }]);
    updateElement(sections.overview, liveState, () => renderOverview(job));
    updateElement(sections.failure, [job.status, job.failure], () => renderFailure(job, attempts, openLog));
    updateElement(sections.advice, job.advice, () => renderMessageList("Advice", job.advice));
    updateElement(sections.steps, liveState, () => renderSteps(job));
    updateElement(sections.progress, liveState, () => renderProgress(job));
    updateElement(sections.flow, [job.counters, width], () => renderFlowSection(job, width));
    updateElement(sections.timeline, liveState, () => renderTimelineSection(job, attempts, width, openLog));
    updateElement(sections.partitions, [job.partitions, width], () => renderPartitions(job, width));
    updateElement(sections.notes, notes, () => renderMessageList("Notes", notes));
    updateElement(sections.attempts, [liveState, tableState], () =>
      renderAttempts(attempts, tableState, setTableState, openLog),
    );
    updateElement(sections.counters, job.counters, () => (attempts.length > 0 ? renderCounters(job) : null));

    if (dialog.open && dialog.attempt.status === "running") {
      const attempt = attempts.find(({ index }) => index === dialog.attempt.index);
      if (attempt) loadLog(jobId, attempt);
    }
  }

  return {
    apiPath: `jobs/${jobId}`,
    apiQuery: stepIndex ? `&step=${stepIndex}` : "",
    render: renderJob,
    shouldPoll: (job) => job.status === "running",
  };
}
