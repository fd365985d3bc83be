// Describes elements, and changes the page to match in place, so that focus, selection and scrolling outlast an update.
// A string only ever becomes a text node or an attribute's value.

// h describes an element, such as h("p.note", {key: "a"}, "text"). An attribute named --x sets that CSS variable.
export function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const first = rest[0];
  const attributes = first?.constructor === Object && !first.tag ? { ...rest.shift() } : {};
  attributes.class = [...classes, attributes.class].filter(Boolean).join(" ") || undefined;
  return { tag, attributes, children: rest };
}

// plain spells out what would reorder the text around it.
const plain = (text) => String(text).replace(/[\u202a-\u202e\u2066-\u2069]/g, (c) => `\\u${c.charCodeAt(0).toString(16)}`);

// shown holds each node's key, and the attributes that it was given.
const shown = new WeakMap();

// patch makes parent's children match. False, null and "" stand for no child, and keep the places of the others.
export function patch(parent, ...children) {
  const old = new Map([...parent.childNodes].map((node) => [shown.get(node)?.key, node]));
  const nodes = [];
  children.flat(Infinity).forEach((child, index) => {
    if (!child && child !== 0) return;
    const key = `${child.tag} ${child.attributes?.key ?? `#${index}`}`;
    const node = old.get(key) ?? (child.tag ? document.createElement(child.tag) : document.createTextNode(""));
    old.delete(key);
    if (child.tag) {
      assign(node, shown.get(node)?.attributes ?? {}, child.attributes);
      patch(node, child.children);
    } else if (node.data !== plain(child)) {
      node.data = plain(child);
    }
    shown.set(node, { key, attributes: child.attributes });
    nodes.push(node);
  });
  for (const node of old.values()) node.remove();
  arrange(parent, nodes);
}

function assign(element, before, after) {
  for (const name in { ...before, ...after }) {
    const value = after[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("--")) element.style.setProperty(name, value ?? "");
    else if (value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, plain(value));
  }
}

// arrange never moves the node that has the focus, which would lose it, and moves the others around that one.
function arrange(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
