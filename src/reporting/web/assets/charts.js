// The charts of the job page: the data flow, the attempt timeline and the partition sizes. Lengths are in CSS pixels.

/** The phases and statuses that have a color in the timeline. A status takes precedence over the phase. */
const TIMELINE_CATEGORIES = ["map", "reduce", "failed", "lost", "killed", "reused"];

const getThemeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const getCounter = (job, name) => Object.values(job.counters).find((group) => name in group)?.[name] ?? 0;
const hasReducePhase = (job) => job.phases.some(({ name }) => name === "reduce");

/** Returns the nodes of the flow chart, which are data sizes, and the links between them, which are phases. */
function buildFlowGraph(job) {
  const formatCommands = (role) =>
    job.commands
      .filter(([commandRole]) => commandRole === role)
      .map(([, command]) => command)
      .join(", ");
  const createNode = (name, recordCounter, byteCounter) => ({
    name,
    recordCount: getCounter(job, recordCounter),
    byteCount: getCounter(job, byteCounter),
  });
  const nodes = [
    createNode("Input", "Map input records", "Bytes Read"),
    createNode("Map output", "Map output records", "Map output bytes"),
  ];
  const links = [{ phase: "map", name: "map", description: formatCommands("mapper") }];
  if (hasReducePhase(job)) {
    const hasCombiner = getCounter(job, "Combine input records") > 0;
    const spillCount = getCounter(job, "Spills");
    const shuffleDetails = [
      formatCommands("combiner"),
      spillCount ? formatCount(spillCount, "spill") : "in memory",
      formatCount(getCounter(job, "Reduce input groups"), "key"),
    ];
    nodes.push(
      createNode("Reduce input", "Reduce input records", "Reduce shuffle bytes"),
      createNode("Result", "Reduce output records", "Bytes Written"),
    );
    links.push(
      {
        phase: "shuffle",
        name: hasCombiner ? "combine and shuffle" : "shuffle",
        description: shuffleDetails.filter(Boolean).join(" · "),
      },
      { phase: "reduce", name: "reduce", description: formatCommands("reducer") },
    );
  }
  return { nodes, links };
}

/** Renders a Sankey diagram in which the height of a node is proportional to its size in bytes. */
function renderFlowChart(job, width) {
  const { nodes, links } = buildFlowGraph(job);
  const margin = 70;
  const centerY = 104;
  const maxNodeHeight = 92;
  const maxBytes = Math.max(1, ...nodes.map(({ byteCount }) => byteCount));
  const getX = (index) => margin + ((width - 2 * margin) * index) / (nodes.length - 1);
  const getHalfHeight = (index) => Math.max(1.5, (maxNodeHeight * nodes[index].byteCount) / maxBytes / 2);
  const maxLabelLength = Math.floor((getX(1) - getX(0)) / 7.6) - 2;

  const linkElements = links.map(({ phase, name, description }, index) => {
    const left = getX(index);
    const right = getX(index + 1);
    const centerX = (left + right) / 2;
    const leftTop = centerY - getHalfHeight(index);
    const leftBottom = centerY + getHalfHeight(index);
    const rightTop = centerY - getHalfHeight(index + 1);
    const rightBottom = centerY + getHalfHeight(index + 1);
    const topEdge = `C${centerX},${leftTop} ${centerX},${rightTop} ${right},${rightTop}`;
    const bottomEdge = `C${centerX},${rightBottom} ${centerX},${leftBottom} ${left},${leftBottom}`;
    const label = description || "identity";
    const truncatedLabel = label.length > maxLabelLength ? `${label.slice(0, maxLabelLength - 1)}…` : label;
    return [
      createElement(`path.flow-link.${phase}`, { d: `M${left},${leftTop} ${topEdge} V${rightBottom} ${bottomEdge}Z` }),
      createElement("text.phase-name", { x: centerX, y: 172 }, name),
      createElement("text.detail.code", { x: centerX, y: 190 }, truncatedLabel),
    ];
  });
  const nodeElements = nodes.map(({ name, recordCount, byteCount }, index) => {
    const x = getX(index);
    const halfHeight = getHalfHeight(index);
    const bounds = { x: x - 3, y: centerY - halfHeight - 2, width: 6, height: 2 * halfHeight + 4 };
    return [
      createElement("rect.flow-node", { ...bounds, rx: 2 }),
      createElement("text.detail", { x, y: 12 }, name),
      createElement("text.record-count", { x, y: 31 }, formatCount(recordCount, "record")),
      createElement("text.detail", { x, y: 48 }, formatBytes(byteCount)),
    ];
  });
  const attributes = { width, height: 198, role: "img", "aria-label": "Records and bytes in each phase" };
  return createElement("svg.flow", attributes, linkElements, nodeElements);
}

/** Creates a canvas at the device's resolution, with a context that draws in CSS pixels. */
function createCanvas(width, height, label) {
  const canvas = createElement("canvas", {
    width: width * devicePixelRatio,
    height: height * devicePixelRatio,
    role: "img",
    "aria-label": label,
    style: { width: `${width}px`, height: `${height}px` },
    onmouseleave: hideTooltip,
  });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  return { canvas, context };
}

/** Returns the smallest of 1, 2 or 5 times a power of ten that divides `range` into at most `maxTickCount` parts. */
function getTickInterval(range, maxTickCount) {
  const magnitude = 10 ** Math.floor(Math.log10(range / maxTickCount));
  return [1, 2, 5, 10].map((factor) => factor * magnitude).find((interval) => range / interval <= maxTickCount);
}

/** Renders the attempts over time, one row per slot. It uses a canvas, because there can be tens of thousands. */
function renderTimeline(job, attempts, width, openLog) {
  const nodeBySlot = new Map(attempts.map(({ slot, node }) => [slot, node]));
  const compareSlots = (a, b) =>
    (nodeBySlot.get(a) ?? "").localeCompare(nodeBySlot.get(b) ?? "", "en", { numeric: true }) || a - b;
  const slots = [...nodeBySlot.keys()].sort(compareSlots);
  const rowBySlot = new Map(slots.map((slot, rowIndex) => [slot, rowIndex]));
  const rowHeight = Math.max(2, Math.min(28, Math.floor(420 / slots.length)));
  const plotLeft = attempts[0].node ? 110 : 56;
  const plotHeight = slots.length * rowHeight;
  const { canvas, context } = createCanvas(width, plotHeight + 24, "Task attempts over time, by slot");
  const totalSeconds = Math.max(job.seconds.total, 0.001);
  const getX = (time) => plotLeft + ((time - job.start) / totalSeconds) * (width - plotLeft - 24);

  const tickInterval = getTickInterval(totalSeconds, Math.max(2, width / 110));
  for (let time = 0; time <= totalSeconds; time += tickInterval) {
    const x = getX(job.start + time);
    context.fillStyle = getThemeColor("line");
    context.fillRect(Math.round(x), 0, 1, plotHeight + 4);
    context.fillStyle = getThemeColor("muted");
    context.textAlign = "center";
    context.fillText(time ? formatDuration(time) : "0", x, plotHeight + 15);
  }
  context.textAlign = "left";
  const rowsPerLabel = Math.ceil(14 / rowHeight);
  for (let rowIndex = 0; rowIndex < slots.length; rowIndex += rowsPerLabel) {
    const slot = slots[rowIndex];
    context.fillText(nodeBySlot.get(slot) ?? `slot ${slot}`, 0, (rowIndex + 0.5) * rowHeight, plotLeft - 6);
  }

  const colors = Object.fromEntries(TIMELINE_CATEGORIES.map((category) => [category, getThemeColor(category)]));
  const padding = rowHeight > 8 ? 3 : 0.5;
  // Failed attempts are drawn last, so that no other attempt covers them.
  const drawOrder = attempts.toSorted((a, b) => (a.status === "failed") - (b.status === "failed"));
  const boxes = drawOrder.map((attempt) => ({
    attempt,
    x: getX(attempt.start),
    y: rowBySlot.get(attempt.slot) * rowHeight + padding,
    width: Math.max(1.5, getX(attempt.end) - getX(attempt.start) - 1),
    height: rowHeight - 2 * padding,
  }));
  for (const box of boxes) {
    drawAttemptBox(context, box, colors[box.attempt.status] ?? colors[box.attempt.phase], rowHeight >= 20);
  }

  const findAttemptAt = ({ offsetX: x, offsetY: y }) =>
    boxes.findLast((box) => x >= box.x - 1 && x <= box.x + box.width + 1 && y >= box.y && y <= box.y + box.height)
      ?.attempt;
  canvas.onmousemove = (event) => {
    const attempt = findAttemptAt(event);
    canvas.style.cursor = attempt ? "pointer" : "";
    if (attempt) {
      const status = `${attempt.status}, ${formatDuration(attempt.end - attempt.start)}`;
      showTooltip(event, attempt.label, [status, attempt.input, attempt.node && `on ${attempt.node}`]);
    } else {
      hideTooltip();
    }
  };
  canvas.onclick = (event) => {
    const attempt = findAttemptAt(event);
    if (attempt) openLog(attempt);
  };
  return canvas;
}

/** Draws the box of an attempt. If `allowsLabel` is true, also draws the attempt's label where it fits. */
function drawAttemptBox(context, { attempt, x, y, width, height }, color, allowsLabel) {
  context.globalAlpha = attempt.status === "running" ? 0.55 : 1;
  context.fillStyle = color;
  if (width > 6) {
    context.beginPath();
    context.roundRect(x, y, width, height, 3);
    context.fill();
  } else {
    context.fillRect(x, y, width, height);
  }
  context.globalAlpha = 1;
  if (allowsLabel && width > 40 && width > context.measureText(attempt.label).width + 14) {
    context.fillStyle = "#fff";
    context.fillText(attempt.label, x + 7, y + height / 2 + 0.5);
  }
}

/** Renders the record count of each partition. If the partitions do not fit, a column shows the largest of a group. */
function renderPartitionChart(partitions, width) {
  const plotHeight = 150;
  const plotLeft = 70;
  const plotWidth = width - plotLeft;
  const groupSize = Math.ceil(partitions.length / (plotWidth / 3));
  const columns = [];
  for (let start = 0; start < partitions.length; start += groupSize) {
    const group = partitions.slice(start, start + groupSize);
    columns.push(group.reduce((largest, next) => (next.recordCount > largest.recordCount ? next : largest)));
  }
  const { canvas, context } = createCanvas(width, plotHeight + 22, "Records in each partition");
  const maxRecordCount = Math.max(1, ...columns.map(({ recordCount }) => recordCount));
  const getY = (recordCount) => plotHeight - (recordCount / maxRecordCount) * (plotHeight - 8);

  const tickInterval = Math.max(1, getTickInterval(maxRecordCount, 4));
  for (let tick = 0; tick <= maxRecordCount; tick += tickInterval) {
    context.fillStyle = getThemeColor("line");
    context.fillRect(plotLeft, Math.round(getY(tick)), plotWidth, 1);
    context.fillStyle = getThemeColor("muted");
    context.textAlign = "right";
    context.fillText(formatNumber(tick), plotLeft - 8, getY(tick));
  }

  const columnWidth = plotWidth / columns.length;
  const barWidth = Math.min(90, columnWidth * 0.72);
  const columnsPerLabel = Math.ceil(36 / columnWidth);
  context.textAlign = "center";
  for (const [columnIndex, { index, recordCount }] of columns.entries()) {
    const centerX = plotLeft + columnWidth * (columnIndex + 0.5);
    context.fillStyle = getThemeColor("reduce");
    context.fillRect(centerX - barWidth / 2, getY(recordCount), barWidth, plotHeight - getY(recordCount));
    context.fillStyle = getThemeColor("muted");
    if (columnIndex % columnsPerLabel === 0) context.fillText(index, centerX, plotHeight + 13);
  }

  canvas.onmousemove = (event) => {
    const partition = columns[Math.floor((event.offsetX - plotLeft) / columnWidth)];
    if (partition) {
      const lines = [formatCount(partition.recordCount, "record"), formatBytes(partition.byteCount)];
      showTooltip(event, `Partition ${partition.index}`, lines);
    } else {
      hideTooltip();
    }
  };
  return canvas;
}
