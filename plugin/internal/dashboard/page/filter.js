// The filter. It searches the text that the page draws for an item, so whatever is printed can be found.
import { stateLabels } from "./parts.js";

const stateWords = new Set(stateLabels.map((label) => label.toLowerCase()));

// textOf returns all the text in strings and in elements as h describes them.
function textOf(content) {
  if (Array.isArray(content)) return content.map(textOf).join(" ");
  if (content?.tag) return textOf(content.children);
  return content || content === 0 ? String(content) : "";
}

// searchable describes something that the filter can find: a GPUTeam, a quota, a pod, a node or a card.
// team is its namespace, and names has the GPUTeams and namespaces whose whole names find it.
export function searchable({ team, node, names }, ...content) {
  return { team, node, names, text: textOf(content).toLowerCase() };
}

// cached wraps a function of one of the model's items, so that it runs once for each frame and not for each keystroke.
export function cached(describe) {
  const results = new WeakMap();
  return (item, ...rest) => {
    if (!results.has(item)) results.set(item, describe(item, ...rest));
    return results.get(item);
  };
}

// parseFilter returns a test of a searchable for each word that was typed. A GPUTeam's name also finds what is in its namespaces.
export function parseFilter(text, namespaces, tree) {
  return text.toLowerCase().split(/\s+/).filter(Boolean).map((word) => {
    // "team-1" must not find team-10, nor a team whose description mentions it.
    if (namespaces.has(word) || tree.byName.has(word)) {
      return (item) => item.team === word || item.node === word || (item.names ?? tree.namespacePaths.get(item.team) ?? []).includes(word);
    }
    // "ok" must not find notebooks.
    if (stateWords.has(word)) {
      const wholeWord = new RegExp(`\\b${word}\\b`);
      return (item) => wholeWord.test(item.text);
    }
    return (item) => item.text.includes(word);
  });
}

// matches reports whether each word of the filter is in one of these searchables.
export const matches = (filter, ...searchables) => filter.every((test) => searchables.some(test));
