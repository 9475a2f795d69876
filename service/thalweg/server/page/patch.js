// Updates the page in place, so that selections, focus and scroll positions survive each refresh.

// Gives `parent` these children. If that would change selected text, it is left as it is and marked as paused.
function patch(parent, ...children) {
  const wanted = make("div", "", ...children);
  const selection = getSelection();
  const isPaused = !selection.isCollapsed && changesSelected(parent, wanted, selection.getRangeAt(0));
  parent.toggleAttribute("data-paused", isPaused);
  if (!isPaused) patchChildren(parent, wanted);
}

function changesSelected(parent, wanted, range) {
  return [...parent.childNodes].some((node, at) => {
    if (!range.intersectsNode(node)) return false;
    const other = wanted.childNodes[at];
    if (node.nodeName !== other?.nodeName) return true;
    return node instanceof Text ? node.data !== other.data : changesSelected(node, other, range);
  });
}

function patchChildren(parent, wanted) {
  const others = [...wanted.childNodes];
  for (const [at, other] of others.entries()) {
    const node = parent.childNodes[at];
    if (!node) parent.append(other);
    else if (node.nodeName !== other.nodeName) node.replaceWith(other);
    else if (node instanceof Element) {
      patchAttributes(node, other);
      patchChildren(node, other);
    } else if (node.data !== other.data) node.data = other.data;
  }
  while (parent.childNodes.length > others.length) parent.lastChild.remove();
}

function patchAttributes(element, wanted) {
  for (const name of element.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (element.getAttribute(name) === value) continue;
    // The content security policy refuses a style that is set as an attribute.
    if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value);
  }
}
