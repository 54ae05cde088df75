// Synchronizes the media player, the timeline and the transcript.
// Listeners are attached to the document, because the demo replaces the result element on every run.
(() => {
  const SEEK_TOLERANCE_SECONDS = 0.02;
  const ROW_OFFSETS_BY_KEY = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -1e9, End: 1e9 };

  // Returns the elements of the result that contains `element`, or null if that result has no timeline.
  const findView = (element) => {
    const root = element.closest?.(".msa");
    const timeline = root?.querySelector(".timeline");
    if (!timeline) return null;
    const rows = [...root.querySelectorAll(".transcript button")];
    const durationSeconds = Number(timeline.getAttribute("aria-valuemax"));
    return { root, timeline, rows, durationSeconds, player: root.querySelector("video, audio") };
  };
  const getStartTime = (row) => Number(row.dataset.start);
  const findCurrentRow = (rows) => rows.find((row) => row.hasAttribute("aria-current"));

  // Returns the transcript row at `time`. Rows can overlap, so the current row is kept while `time` is at its start.
  const findRowAtTime = (rows, time) => {
    const currentRow = findCurrentRow(rows);
    if (currentRow && Math.abs(getStartTime(currentRow) - time) <= SEEK_TOLERANCE_SECONDS) return currentRow;
    const startedRows = rows.filter((row) => getStartTime(row) <= time + SEEK_TOLERANCE_SECONDS);
    return startedRows.findLast((row) => time < Number(row.dataset.end)) ?? startedRows.at(-1);
  };

  // Moves the playheads to `time`, and highlights and returns `currentRow`.
  const updatePlayhead = ({ root, timeline, rows, durationSeconds }, time, currentRow = findRowAtTime(rows, time)) => {
    for (const playhead of root.querySelectorAll(".playhead")) {
      playhead.style.left = `${Math.min(100, (100 * time) / durationSeconds)}%`;
    }
    timeline.setAttribute("aria-valuenow", time.toFixed(2));
    timeline.setAttribute("aria-valuetext", currentRow ? currentRow.textContent.trim().replace(/\s+/g, " ") : "0:00");
    for (const row of rows) {
      if (row === currentRow) row.setAttribute("aria-current", "true");
      else row.removeAttribute("aria-current");
      row.tabIndex = row === (currentRow ?? rows[0]) ? 0 : -1;
    }
    return currentRow;
  };

  const seekPlayer = (view, time, row) => {
    if (view.player && !view.player.error) view.player.currentTime = time;
    return updatePlayhead(view, time, row);
  };
  const seekToRow = (view, row) => seekPlayer(view, getStartTime(row), row);

  document.addEventListener("click", ({ target, clientX }) => {
    const view = findView(target);
    const control = view && target.closest(".transcript button, [data-row-index], .timeline, .speaker-timeline");
    if (!control) return;
    if (control.matches(".transcript button")) {
      seekToRow(view, control);
    } else if (control.matches("[data-row-index]")) {
      seekToRow(view, view.rows[control.dataset.rowIndex]).scrollIntoView({ block: "nearest" });
    } else {
      const { left, width } = control.getBoundingClientRect();
      const row = seekPlayer(view, ((clientX - left) / width) * view.durationSeconds);
      // A speaker's timeline is not sticky, so scrolling would move it away from the pointer.
      if (control === view.timeline) row?.scrollIntoView({ block: "nearest" });
    }
  });

  document.addEventListener("keydown", (event) => {
    const view = event.target.closest?.(".timeline, .transcript") && findView(event.target);
    if (!view || event.altKey || event.ctrlKey || event.metaKey) return;
    if (!(event.key in ROW_OFFSETS_BY_KEY)) return;
    event.preventDefault();
    const currentIndex = view.rows.indexOf(findCurrentRow(view.rows));
    const nextIndex = Math.max(0, Math.min(view.rows.length - 1, currentIndex + ROW_OFFSETS_BY_KEY[event.key]));
    const row = seekToRow(view, view.rows[nextIndex]);
    row.scrollIntoView({ block: "nearest" });
    if (event.target !== view.timeline) row.focus({ preventScroll: true });
  });

  // Media events do not bubble, so these listeners use the capture phase.
  document.addEventListener("timeupdate", ({ target }) => {
    const view = findView(target);
    if (view) updatePlayhead(view, target.currentTime);
  }, true);
  const updatePlaybackNotices = (player) => {
    const view = findView(player);
    if (!view) return;
    view.root.querySelector(".playback-error").hidden = !player.error;
    // For an unsupported video codec such as HEVC, a browser plays the audio track and reports no error.
    const hasNoPicture = player.readyState >= HTMLMediaElement.HAVE_METADATA && player.videoWidth === 0;
    view.root.querySelector(".video-codec-error").hidden = Boolean(player.error) || !hasNoPicture;
  };
  for (const type of ["error", "loadedmetadata", "resize"]) {
    document.addEventListener(type, ({ target }) => target instanceof HTMLMediaElement && updatePlaybackNotices(target), true);
  }
  document.querySelectorAll(".msa :is(video, audio)").forEach(updatePlaybackNotices);
})();
