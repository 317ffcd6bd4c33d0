// The page that lists the recorded jobs, grouped by status.

const JOB_GROUPS = [
  {
    name: "Running",
    statuses: ["running"],
    columns: ["Progress"],
    maxRows: 10,
    emptyText: "No job is running. Start one in a terminal, and it appears here.",
  },
  { name: "Completed", statuses: ["succeeded"], columns: ["#Tasks", "#Records in"], maxRows: 6, emptyText: "None." },
  { name: "Failed", statuses: ["failed", "killed", "lost"], columns: ["Cause"], maxRows: 10, emptyText: "None." },
];

/** The cause shown for a job that has no error message, by status. */
const DEFAULT_CAUSES = { killed: "it was stopped", lost: "its process ended without recording an outcome" };

function renderProgressCell(job) {
  const phase = job.phases?.at(-1);
  const fraction = phase ? getPhaseProgress(phase) : null;
  const percent = fraction !== null && formatPercent(Math.min(1, fraction));
  const label = phase ? [job.step, phase.name, percent].filter(Boolean).join(" ") : (job.wait_reason ?? "starting");
  const bar = renderBar(phase?.name ?? "map", fraction);
  return createElement("td.cause", createElement("div.job-progress", bar, createElement("span.muted", label)));
}

/** Renders the cells of the `columns` of the job's group. */
function renderGroupCells(job) {
  if (job.status === "running") return renderProgressCell(job);
  if (job.status === "succeeded") return [renderNumberCell(job.tasks), renderNumberCell(job.records_in)];
  return createElement("td.clip.cause", { title: job.error ?? "" }, job.error ?? DEFAULT_CAUSES[job.status]);
}

function renderJobRow(job) {
  const href = `#/job/${job.id}`;
  return createElement(
    "tr.link",
    { onclick: () => (location.hash = href) },
    createElement("td.id", createElement("a", { href }, job.id)),
    createElement("td.status", renderBadge(job.status)),
    createElement("td.clip", { title: job.command }, createElement("code", job.command.replace(/^mrstream /, ""))),
    renderGroupCells(job),
    createElement("td.muted.time", formatDate(job.started)),
    createElement("td.number.time", formatDuration(job.elapsed)),
  );
}

/** Creates the job list page in `container`. */
function createJobListPage(container) {
  const groups = JOB_GROUPS.map((group) => ({
    ...group,
    section: createElement("section", { id: group.name.toLowerCase() }),
  }));
  let latestJobs = [];
  const filterInput = createElement("input", {
    type: "search",
    placeholder: "Filter by command or directory",
    "aria-label": "Filter",
    oninput: () => renderJobs(latestJobs),
  });
  const title = createElement("div.title", createElement("h1", "Jobs"), filterInput);
  container.replaceChildren(createElement("section.borderless", title), ...groups.map(({ section }) => section));
  setBreadcrumbs([]);

  function renderGroup(group, jobs) {
    const visibleJobs = jobs.slice(0, group.maxRows);
    const columns = ["ID", "Status", "Command", ...group.columns, "Started", "#Elapsed"];
    const showMoreRows = () => {
      group.maxRows *= 10;
      renderJobs(latestJobs);
    };
    updateElement(group.section, [jobs.length, visibleJobs], () => [
      renderHeading([group.name, createElement("span.total", formatNumber(jobs.length))]),
      jobs.length > 0 ? renderTable(columns, visibleJobs.map(renderJobRow)) : createElement("p.empty", group.emptyText),
      jobs.length > group.maxRows && createElement("button.more", { onclick: showMoreRows }, "Show more"),
    ]);
  }

  function renderJobs(jobs) {
    latestJobs = jobs;
    const filterText = filterInput.value.toLowerCase();
    const matchingJobs = jobs.filter((job) => `${job.command} ${job.directory}`.toLowerCase().includes(filterText));
    for (const group of groups) {
      renderGroup(
        group,
        matchingJobs.filter((job) => group.statuses.includes(job.status)),
      );
    }
  }

  return { apiPath: "jobs", apiQuery: "", render: renderJobs, shouldPoll: () => true };
}
