// Text only ever enters the page through setText. The Content-Security-Policy forbids HTML from strings.

/** Leaves equal text alone, so that a selection in it survives each update. */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

export function fromTemplate(id) {
  return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

export function element(tag, className) {
  return Object.assign(document.createElement(tag), {className});
}

/** Gives `parent` one child for each item, in order. An item keeps the child that its key had. */
export function reconcile(parent, items, keyOf, create, update) {
  const keys = items.map(keyOf);
  const wanted = new Set(keys);
  const kept = new Map();
  for (const child of [...parent.children]) {
    if (wanted.has(child.dataset.key) && !kept.has(child.dataset.key)) kept.set(child.dataset.key, child);
    else child.remove();
  }
  items.forEach((item, index) => {
    const child = kept.get(keys[index]) || create();
    kept.delete(keys[index]);
    child.dataset.key = keys[index];
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] || null);
    update(child, item);
  });
}

const HUES = 6;

/** A lease has the same colour in the bars and in the table. */
export function paintAs(target, lease) {
  target.dataset.hue = lease ? Number(lease.slice(1)) % HUES : "none";
}
