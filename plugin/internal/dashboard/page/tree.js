// The tree of GPUTeams. The model has each team before those below it.
import { cached } from "./filter.js";

// treeOf returns the teams by name, the path of each, and that of each namespace's team. A path has the names from the top down.
export const treeOf = cached((model) => {
  const byName = new Map();
  const paths = new Map();
  const namespacePaths = new Map();
  for (const team of model.teams) {
    const path = [...(paths.get(team.parent) ?? []), team.name];
    byName.set(team.name, team);
    paths.set(team.name, path);
    for (const namespace of team.namespaces ?? []) namespacePaths.set(namespace, path);
  }
  return { byName, paths, namespacePaths };
});

// withAncestors returns these teams and those above them, once each.
export function withAncestors(teams, tree) {
  const names = new Set(teams.flatMap((team) => tree.paths.get(team.name)));
  return [...names].map((name) => tree.byName.get(name));
}

// highestBelow returns a rank that is the highest among a team and those below it.
export function highestBelow(teams, tree, rank) {
  const highest = new Map();
  for (const team of teams) {
    const own = rank(team);
    for (const name of tree.paths.get(team.name)) highest.set(name, Math.max(highest.get(name) ?? own, own));
  }
  return (team) => highest.get(team.name);
}

// inTreeOrder returns the teams with each one before those below it. Those of one parent keep their order.
export function inTreeOrder(teams) {
  const children = Map.groupBy(teams, (team) => team.parent);
  const below = (parent) => (children.get(parent) ?? []).flatMap((team) => [team, ...below(team.name)]);
  return below(undefined);
}
