// Describes elements, and changes the page to match in place, so that focus, selection and scrolling survive an update.
// A string only ever becomes a text node or an attribute's value.

// h describes an element, such as h("p.note", {key: "a"}, "text"). An attribute named --x sets that CSS variable.
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const first = rest[0];
  const hasAttributes = first?.constructor === Object && !first.tag;
  const attributes = hasAttributes ? { ...rest.shift() } : {};
  attributes.class = [...classes, attributes.class].filter(Boolean).join(" ") || undefined;
  return { tag, attributes, children: rest };
}

// escapeBidi spells out the Unicode controls that would reorder the text around them.
const escapeBidi = (text) => String(text).replace(/[\u202a-\u202e\u2066-\u2069]/g, (c) => `\\u${c.charCodeAt(0).toString(16)}`);

const svgTags = new Set(["svg", "polyline"]);
const create = (tag) => (svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag));

// drawn holds the key of each node on the page, and the attributes that it was given.
const drawn = new WeakMap();

// patch makes parent's children match. False, null and "" stand for no child, and keep the places of the others.
export function patch(parent, ...children) {
  const old = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.key, node]));
  const nodes = [];
  children.flat(Infinity).forEach((child, index) => {
    if (!child && child !== 0) return;
    const identity = child.attributes?.key ?? `#${index}`;
    const key = `${child.tag} ${identity}`;
    const node = old.get(key) ?? (child.tag ? create(child.tag) : document.createTextNode(""));
    old.delete(key);
    if (child.tag) {
      updateAttributes(node, drawn.get(node)?.attributes ?? {}, child.attributes);
      patch(node, child.children);
      // A select is set only when its value changes, so that a new frame does not disturb a user who is choosing.
      const value = child.attributes["data-value"];
      if (value !== drawn.get(node)?.attributes["data-value"]) node.value = value;
    } else if (node.data !== escapeBidi(child)) {
      node.data = escapeBidi(child);
    }
    drawn.set(node, { key, attributes: child.attributes });
    nodes.push(node);
  });
  for (const node of old.values()) node.remove();
  putInOrder(parent, nodes);
}

function updateAttributes(element, before, after) {
  for (const name in { ...before, ...after }) {
    const value = after[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("--")) element.style.setProperty(name, value ?? "");
    else if (value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, escapeBidi(value));
  }
}

// putInOrder never moves the node that has the focus, which would lose it, and moves the others around that one.
function putInOrder(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
