// The entry point: routes the URL fragment to a page, and polls the server for that page's data.
// A page is `{ apiPath, apiQuery, render(data), shouldPoll(data) }`.

const POLL_INTERVAL_MS = 500;
const HIDDEN_TAB_POLL_INTERVAL_MS = 3000;
const MAX_POLL_INTERVAL_MS = 5000;

let currentPage;

/** The interval grows with `refreshMs`, so that polling a large job does not take a CPU core from it. */
function getPollInterval(refreshMs) {
  const minIntervalMs = document.hidden ? HIDDEN_TAB_POLL_INTERVAL_MS : POLL_INTERVAL_MS;
  return Math.min(Math.max(minIntervalMs, 10 * refreshMs), MAX_POLL_INTERVAL_MS);
}

/** Fetches and renders the data of `page` until it is final, the server returns an error, or the route changes. */
async function pollPage(container, page) {
  const offlineNotice = document.getElementById("offline");
  while (page === currentPage) {
    const startTime = performance.now();
    try {
      const data = await fetchJson(page.apiPath, page.apiQuery);
      if (page !== currentPage) return;
      offlineNotice.hidden = true;
      window.onresize = () => page.render(data);
      page.render(data);
      if (!page.shouldPoll(data)) return;
    } catch (error) {
      if (page !== currentPage) return;
      if (error instanceof HttpError) {
        container.replaceChildren(createElement("section", createElement("p.empty", capitalizeText(error.message))));
        return;
      }
      // `fetch` reports a network failure as a TypeError.
      if (!(error instanceof TypeError)) throw error;
      offlineNotice.hidden = false;
    }
    await new Promise((resolve) => setTimeout(resolve, getPollInterval(performance.now() - startTime)));
  }
}

/** Shows the page for `location.hash`: `#/job/ID`, `#/job/ID/STEP`, or otherwise the job list. */
function handleRoute() {
  const container = document.querySelector("main");
  const [, jobId, stepIndex] = location.hash.match(/^#\/job\/(\w+)(?:\/(\d+))?$/) ?? [];
  currentPage = jobId ? createJobPage(container, jobId, stepIndex) : createJobListPage(container);
  document.getElementById("log").close();
  hideTooltip();
  pollPage(container, currentPage);
}

// A click on the backdrop has the dialog itself as its target.
document.getElementById("log").onclick = ({ target }) => {
  if (target.id === "log") target.close();
};
window.onhashchange = handleRoute;
handleRoute();
