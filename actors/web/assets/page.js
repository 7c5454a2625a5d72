// Keeps the view current, sends its forms and gives it keys. The server renders all HTML; `views/mod.rs` lists the
// attributes that this script acts on.

const SHORTEST_REST_MS = 50;
const NOTICE_MS = 6000;

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [within]
 * @returns {T[]}
 */
function all(selector, type, within = document) {
  return [...within.querySelectorAll(selector)].flatMap((element) => (element instanceof type ? [element] : []));
}

/** @param {unknown} error */
function messageOf(error) {
  if (error instanceof TypeError) return "pi-actors cannot be reached.";
  return error instanceof Error ? error.message : String(error);
}

let noticeTimer = 0;

/**
 * Shows a message at the bottom. One that is an error, or that holds an address, stays until Escape or a click.
 * @param {string} message
 */
function notify(message, isError = false) {
  clearTimeout(noticeTimer);
  for (const notice of all("#notice", HTMLElement)) {
    notice.textContent = message;
    notice.classList.toggle("failed", isError);
  }
  if (message && !isError && !message.includes("://")) noticeTimer = setTimeout(() => notify(""), NOTICE_MS);
}

// Keeping the view current

/** @param {string} address */
async function fetchView(address) {
  const response = await fetch(address);
  const view = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error((view.getElementById("fault") ?? view.body).textContent);
  return view;
}

/**
 * Makes an element's children like those of a fresh copy. Nodes are kept wherever they can be, so that the focus, the
 * selection, typed text and open folds survive.
 * @param {Element} current
 * @param {Element} fresh
 */
function updateChildren(current, fresh) {
  const idOf = (/** @type {Node} */ node) => (node instanceof Element && node.getAttribute("id")) || "";
  const freshIds = new Set([...fresh.childNodes].map(idOf));
  const byId = new Map([...current.children].map((child) => [idOf(child), child]));
  for (const child of [...current.children]) {
    if (idOf(child) && !freshIds.has(idOf(child))) child.remove();
  }
  let next = current.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    const candidate = idOf(wanted) ? byId.get(idOf(wanted)) : next;
    const kept = candidate?.nodeName === wanted.nodeName && idOf(candidate) === idOf(wanted) ? candidate : null;
    if (kept) updateNode(kept, wanted);
    // A node that is moved loses the focus, so the stale nodes before it go instead.
    while (kept && next && next !== kept && !idOf(next)) {
      const stale = next;
      next = next.nextSibling;
      stale.remove();
    }
    if (kept && kept === next) next = kept.nextSibling;
    else current.insertBefore(kept ?? wanted, next);
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

/**
 * @param {Node} current
 * @param {Node} fresh
 */
function updateNode(current, fresh) {
  if (!(current instanceof Element && fresh instanceof Element)) {
    if (current.nodeValue !== fresh.nodeValue) current.nodeValue = fresh.nodeValue;
    return;
  }
  if (current.matches("[data-source], .refusal") || current.isEqualNode(fresh)) return;
  for (const name of new Set([...current.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === current.getAttribute(name)) continue;
    if (value === null) current.removeAttribute(name);
    else current.setAttribute(name, value);
  }
  updateChildren(current, fresh);
}

/** @type {WeakSet<Element>} The parts that are being fetched, or that need no second fetch. */
const fetchedParts = new WeakSet();

/** @param {HTMLElement} part An element with `data-source`. */
async function fill(part) {
  if (fetchedParts.has(part)) return;
  fetchedParts.add(part);
  try {
    updateChildren(part, (await fetchView(part.dataset.source ?? "")).body);
    if ("renew" in part.dataset) fetchedParts.delete(part);
  } catch (error) {
    if (part.querySelector(".loading") || part.children.length === 0) part.textContent = messageOf(error);
    fetchedParts.delete(part);
  }
}

/**
 * Replaces an element with what an address gives, and returns whether that had anything to show.
 * @param {HTMLElement} marker
 * @param {string} address
 */
async function replace(marker, address) {
  const nodes = [...(await fetchView(address)).body.childNodes];
  marker.replaceWith(...nodes);
  return nodes.length > 1;
}

/** Points the address bar at what is shown, where the server has chosen that. */
function keepAddress() {
  for (const shown of all("[data-address]", HTMLElement)) history.replaceState(null, "", shown.dataset.address);
}

let isRenewing = false;
let isOutOfDate = false;

/** Fetches the view again. Changes that arrive meanwhile lead to one more fetch. */
async function renew() {
  isOutOfDate = true;
  if (isRenewing) return;
  isRenewing = true;
  while (isOutOfDate) {
    isOutOfDate = false;
    const start = performance.now();
    try {
      const view = await fetchView(location.href);
      document.title = view.title;
      for (const region of all("#header, #content", HTMLElement)) {
        updateChildren(region, view.getElementById(region.id) ?? region);
      }
      keepAddress();
      all("[data-source]", HTMLElement).forEach(fill);
      for (const tail of all("[data-tail]", HTMLElement)) {
        if (await replace(tail, tail.dataset.tail ?? "")) isOutOfDate = true;
      }
    } catch (error) {
      // A lost connection has a banner of its own.
      if (!(error instanceof TypeError)) notify(messageOf(error), true);
    }
    // A large batch that changes all the time must not keep the server busy.
    const rest = Math.max(SHORTEST_REST_MS, (performance.now() - start) / 2);
    await new Promise((resolve) => setTimeout(resolve, rest));
  }
  isRenewing = false;
}

/** @type {EventSource | undefined} */
let updates;

/** A browser allows only six connections to a server, so a tab that is hidden gives its own up. */
function listenWhileVisible() {
  updates?.close();
  if (document.hidden) return;
  const showBanner = (/** @type {boolean} */ isShown) => {
    for (const banner of all("#offline", HTMLElement)) banner.hidden = !isShown;
  };
  updates = new EventSource(`updates${location.search}`);
  updates.onerror = () => showBanner(true);
  updates.onmessage = () => {
    showBanner(false);
    renew();
  };
}

// Forms

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 */
async function send(form, button) {
  if (document.body.ariaBusy) return;
  if (button?.dataset.confirm && !confirm(button.dataset.confirm)) return;
  const data = new FormData(form, button);
  const fields = { ...Object.fromEntries(data), jobs: data.getAll("jobs"), similar: data.getAll("similar") };
  document.body.ariaBusy = "true";
  try {
    const response = await fetch(form.getAttribute("action") ?? "", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(fields),
    });
    if (!response.ok) throw new Error(await response.text());
    /** @type {{ message: string, goTo: string | null }} */
    const outcome = await response.json();
    form.reset();
    if (outcome.goTo) {
      // The page stays busy until it is gone, so that a second key press cannot decide on this change again.
      sessionStorage.setItem("notice", outcome.message);
      location.assign(outcome.goTo);
      return;
    }
    notify(outcome.message);
    renew();
  } catch (error) {
    const [inDialog] = all("dialog[open] .refusal", HTMLElement);
    if (inDialog) inDialog.textContent = messageOf(error);
    else notify(messageOf(error), true);
  }
  document.body.ariaBusy = null;
}

/** @param {HTMLFormElement} form */
function search(form) {
  const fields = all("input", HTMLInputElement, form).map((input) => [input.name, input.value]);
  history.replaceState(null, "", `?${new URLSearchParams(fields)}`);
  renew();
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target instanceof HTMLFormElement && event.target.method === "post") send(event.target, event.submitter);
});

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement && target.type === "search" && target.form) search(target.form);
});

// Clicks and keys

/** @param {HTMLElement} line The button with a line's number. */
function commentOn(line) {
  const [box] = all("#revise textarea, #words textarea", HTMLTextAreaElement);
  if (!box) return;
  const earlier = box.value.trim() ? `${box.value.trimEnd()}\n\n` : "";
  box.value = `${earlier}In ${line.dataset.line}:\n> ${line.nextElementSibling?.textContent.trim()}\n`;
  box.closest("dialog")?.showModal();
  box.focus();
}

/** @param {1 | -1} step */
function moveToChangedLine(step) {
  const lines = all(".added > button, .removed > button", HTMLElement);
  const position = document.activeElement instanceof HTMLElement ? lines.indexOf(document.activeElement) : -1;
  const line = lines[Math.max(position + step, 0)];
  line?.focus({ preventScroll: true });
  line?.scrollIntoView({ block: "center" });
}

document.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.id === "notice" && getSelection()?.isCollapsed) notify("");
  const button = target instanceof Element ? target.closest("button") : null;
  if (!button) return;
  const { opens, closes, more, line } = button.dataset;
  if (opens) all(`#${opens}`, HTMLDialogElement)[0]?.showModal();
  if (closes !== undefined) button.closest("dialog")?.close();
  if (more) replace(button, more).catch((error) => notify(messageOf(error), true));
  if (line) commentOn(button);
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (!(target instanceof HTMLElement)) return;
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    const box = target.closest("dialog, .compose");
    if (box) all("button.primary", HTMLElement, box)[0]?.click();
    return;
  }
  const isTyping = target.matches("textarea, input:not([type=checkbox])");
  if (key === "Escape") notify("");
  if (key === "Escape" && isTyping) target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const bound = all("[data-key]", HTMLElement).find((element) => element.dataset.key === key);
  if (key === "n" || key === "p") moveToChangedLine(key === "n" ? 1 : -1);
  else if (key === "c" && target.dataset.line) commentOn(target);
  else if (bound instanceof HTMLInputElement && bound.type === "search") bound.focus();
  // A key that is held down may move through the changes, but must not decide on them.
  else if (bound && (!event.repeat || bound instanceof HTMLAnchorElement)) bound.click();
  else return;
  event.preventDefault();
});

// Starting

keepAddress();
all("[data-source]", HTMLElement).forEach(fill);
for (const entry of all("#list [aria-current]", HTMLElement)) {
  entry.offsetParent?.scrollTo(0, entry.offsetTop - entry.offsetParent.clientHeight / 2);
}
notify(sessionStorage.getItem("notice") ?? "");
sessionStorage.removeItem("notice");
document.addEventListener("visibilitychange", listenWhileVisible);
addEventListener("beforeunload", () => {
  // A browser breaks the connection as it leaves, which is no reason for the banner.
  if (updates) updates.onerror = null;
});
addEventListener("pageshow", () => {
  document.body.ariaBusy = null;
  listenWhileVisible();
});
