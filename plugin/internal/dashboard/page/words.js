// Where there are no GPUTeams, the page calls a namespace a team. Where there are, that word is theirs.

let hasTeams = false;

export function chooseWords(model) {
  hasTeams = model.teams.length > 0;
}

export const namespaceNoun = () => (hasTeams ? "namespace" : "team");
export const namespaceHeading = () => (hasTeams ? "Namespace" : "Team");
