// The page's end of the ordered channel to its session. `channel.py` describes the protocol.
window.mostgan = (() => {
  const STORAGE_KEY = "mostgan-page";
  const RETRY_INTERVAL_MS = 1000;
  const JOB_POLL_INTERVAL_MS = 300;
  const REFINEMENT_DELAY_MS = 150;
  const TEXT_FIELD_SELECTOR = "input[type=number], input[type=text], textarea";
  const EXPIRY_MESSAGE = "A page forgets its photos after an idle hour, or when the app restarts.";

  const createRandomId = () => Array.from(crypto.getRandomValues(new Uint32Array(4))).join("-");
  const isEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);

  // `page` is stored only while the page is unloaded, so a reload keeps the session and a duplicated tab gets a new one.
  let page = { id: createRandomId(), sequenceNumber: 0, actions: [] };
  try {
    page = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? page;
    sessionStorage.removeItem(STORAGE_KEY);
    addEventListener("pagehide", () => sessionStorage.setItem(STORAGE_KEY, JSON.stringify(page)));
    addEventListener("pageshow", () => sessionStorage.removeItem(STORAGE_KEY));
  } catch {} // the browser blocks storage

  let channel = null; // the arguments of `connectChannel`
  let revision = null;
  let latestResponse = {};
  let gestureId = createRandomId();
  let isRequestNeeded = true, isSynchronizing = false, isRefining = false;
  let idleTimer, pendingUpdates, resolveUpdates;
  let editedField = null; // the focused text field, and the ID of its control
  const earlyChanges = []; // of controls, before `connectChannel`
  const shownProperties = {}; // of Gradio's components, by component ID
  const imageProperties = {}, imageListeners = {}; // by element ID

  for (const name of ["pointerdown", "focusin"]) addEventListener(name, () => (gestureId = createRandomId()), true);
  addEventListener("focusout", () => {
    if (editedField) requestView();
    editedField = null;
  }, true);

  // Queue an action. With `canReplace`, it replaces the previous one if that is of the same control and gesture.
  function sendAction(id, value = null, canReplace = false) {
    const previous = page.actions.at(-1);
    if (canReplace && previous?.id === id && previous.gesture_id === gestureId) page.actions.pop();
    page.actions.push({ id, value, gesture_id: gestureId, sequence_number: ++page.sequenceNumber });
    showMessage(null);
    requestView();
  }

  function sendUpload(id, value) {
    if (!value) return;
    (shownProperties[id] ??= {}).value = value;
    sendAction(id, value);
  }

  // Gradio also triggers `change` for the values that `applyComponents` sets, so those are filtered out.
  function changeControl(id, value) {
    if (!channel) return void earlyChanges.push([id, value]);
    const { property } = channel.controls[id];
    if (isEqual(value, shownProperties[id][property])) return;
    shownProperties[id][property] = JSON.parse(JSON.stringify(value));
    if (document.activeElement.matches(TEXT_FIELD_SELECTOR)) editedField = { id, element: document.activeElement };
    if (value !== null) sendAction(id, shownProperties[id][property], true); // null is an incomplete number
  }

  async function requestView() {
    isRequestNeeded = true;
    if (!channel || isSynchronizing) return updateStatus();
    isSynchronizing = true;
    clearTimeout(idleTimer);
    try {
      while (isRequestNeeded) {
        isRequestNeeded = false;
        updateStatus();
        await synchronizePage();
      }
    } finally {
      isSynchronizing = false;
    }
    updateStatus();
    if (latestResponse.has_draft && !isRefining) idleTimer = setTimeout(refinePreviews, REFINEMENT_DELAY_MS);
    else if (latestResponse.job) idleTimer = setTimeout(requestView, JOB_POLL_INTERVAL_MS);
  }

  async function synchronizePage() {
    const sequenceNumber = page.sequenceNumber;
    const request = { page_id: page.id, revision, actions: [...page.actions] };
    const response = await channel.server.synchronize_page(request).catch(() => null);
    if (response?.is_expired) return restartSession();
    const connectionText = response?.is_busy ? "The server is busy" : "No connection to the server";
    setText(".connection", response?.revision ? "" : `${connectionText}. Your changes are kept; retrying…`);
    if (!response?.revision) {
      isRequestNeeded = true;
      return new Promise((resolve) => setTimeout(resolve, RETRY_INTERVAL_MS));
    }
    latestResponse = response;
    revision = response.revision;
    page.actions = page.actions.filter((action) => action.sequence_number > sequenceNumber);
    for (const [elementId, changes] of Object.entries(response.images)) {
      imageProperties[elementId] = { ...imageProperties[elementId], ...changes };
      imageListeners[elementId]?.(imageProperties[elementId]);
    }
    for (const { download, message, is_error } of response.notifications) {
      if (download) Object.assign(document.createElement("a"), { href: download.url, download: download.orig_name }).click();
      else showMessage(message, is_error);
    }
    // A response that predates a queued action would undo the user's input.
    if (!page.actions.length) await applyComponents(response.components);
  }

  // The server has no session: start one from the values that the controls show.
  function restartSession() {
    const queuedActions = page.actions;
    page.actions = [];
    revision = null;
    for (const [id, { property, initialValue }] of Object.entries(channel.controls)) {
      const value = shownProperties[id][property];
      if (value !== null && !isEqual(value, initialValue)) sendAction(id, value);
    }
    for (const { id, value } of queuedActions) sendAction(id, value);
    isRequestNeeded = true;
    showMessage(EXPIRY_MESSAGE);
  }

  function applyComponents(components) {
    const typedId = editedField?.element === document.activeElement ? editedField.id : null;
    pendingUpdates = channel.outputIds.map((id) => {
      const shown = (shownProperties[id] ??= {});
      const changes = Object.entries(components[id] ?? {}).filter(
        ([name, value]) => !isEqual(value, shown[name]) && !(id === typedId && name === "value"),
      );
      if (!changes.length) return undefined;
      Object.assign(shown, structuredClone(Object.fromEntries(changes)));
      return { __type__: "update", ...Object.fromEntries(changes) };
    });
    if (!pendingUpdates.some(Boolean)) return;
    return new Promise((resolve) => {
      resolveUpdates = resolve;
      channel.triggerUpdate();
    });
  }

  async function refinePreviews() {
    isRefining = true;
    await channel.server.refine_previews(page.id).catch(() => null);
    isRefining = false;
    requestView();
  }

  function setText(selector, text) {
    const row = channel.element.querySelector(selector);
    row.hidden = !text;
    row.querySelector("span").textContent = text;
    return row;
  }

  function showMessage(text, isError = false) {
    if (channel) setText(".message", text).classList.toggle("is-error", isError);
  }

  function updateStatus() {
    const { job, has_draft } = latestResponse;
    const isPending = page.actions.length || revision === null;
    const isUpdating = isSynchronizing || isRequestNeeded || has_draft || job;
    document.body.dataset.status = isPending ? "pending" : isUpdating ? "updating" : "idle";
    if (!channel) return;
    channel.element.querySelector(".activity").hidden = !isPending;
    const progressBar = setText(".job", job?.text).querySelector("progress");
    if (job?.fraction == null) progressBar.removeAttribute("value");
    else progressBar.value = job.fraction;
  }

  function connectChannel(element, server, triggerUpdate, { outputIds, controls }) {
    element.innerHTML = `
      <div class="activity" role="status"><span>Working…</span></div>
      <div class="connection" role="status" hidden><span></span></div>
      <div class="job" hidden><span></span><progress></progress><button>Cancel</button></div>
      <div class="message" role="alert" hidden><span></span><button aria-label="Dismiss">✕</button></div>`;
    element.querySelector(".job button").onclick = () => sendAction("cancel-job");
    element.querySelector(".message button").onclick = () => showMessage(null);
    channel = { element, server, triggerUpdate, outputIds, controls };
    for (const [id, { property, initialValue }] of Object.entries(controls)) {
      shownProperties[id] = { [property]: initialValue };
    }
    for (const [id, value] of earlyChanges.splice(0)) changeControl(id, value);
    requestView();
  }

  // Call `listener` with the properties of `elementId`, now and after each response.
  function watchImageProperties(elementId, listener) {
    imageListeners[elementId] = listener;
    listener(imageProperties[elementId] ?? {});
  }

  return {
    sendAction, sendUpload, changeControl, connectChannel, watchImageProperties,
    takeUpdates: () => pendingUpdates,
    finishUpdates: () => resolveUpdates(),
  };
})();
