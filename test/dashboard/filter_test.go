package dashboard

import (
	"fmt"
	"testing"

	"quotient.dev/quotient/test/objects"
)

// Selectors of the names in each panel.
const (
	teamNames    = "#quotas tbody [data-team]"
	nodeNames    = "#nodes button[data-node]"
	waitingNames = "#waiting li b"
	markedCards  = "#nodes .cards > .match .who > .clip"
)

func TestTheFilterAlertFindsEveryQuotaThatTheTotalCounts(t *testing.T) {
	p := troubledCluster(t).open("")
	p.filter("alert")
	p.expectAll(".tile:nth-child(4) b", "3")
	p.expectAll(teamNames, "ads", "vision-2", "research")
	p.look("filter-alert")

	p.filter("ok") // The name "notebooks" has those letters too.
	p.expectAll(teamNames, "notebooks", "speech")
	p.expectAll(nodeNames)
}

func TestAllWordsOfTheFilterMustBeTrueOfOneTeam(t *testing.T) {
	p := troubledCluster(t).open("")
	// vision is busy. It shares a node with notebooks and vision-2, which are idle and have "vision" in their texts.
	p.filter("vision idle")
	p.expectAll(teamNames)
	p.expectAll(nodeNames)

	p.filter("notebooks idle")
	p.expectAll(teamNames, "notebooks")
	p.expectAll(nodeNames, "h100-1")
	p.expectAll(markedCards, "notebooks", "notebooks")
	p.look("filter-team-idle")

	p.filter("visi")
	p.expectAll(teamNames, "vision-2", "vision", "notebooks")
}

func TestEveryWordOnAnItemFindsThatItem(t *testing.T) {
	p := troubledCluster(t).open("")
	p.filter("unhealthy")
	p.expectAll(teamNames, "serving")
	p.expectAll(nodeNames, "h100-1")
	p.expectAll(markedCards, "serving")
	p.look("filter-unhealthy")
	p.filter("vision unhealthy") // Its card on the same node is healthy.
	p.expectAll(markedCards)
	p.filter("queued")
	p.expectAll(teamNames, "research")
	p.expectAll(waitingNames, "hotfix", "ablation")
	p.filter("")

	// This tries each word of each row, node and waiting pod, each word on the pods in a node's panel, and the words of the totals.
	p.expect(`(() => {
		const all = (selector) => [...document.querySelectorAll(selector)];
		const search = document.querySelector("#search");
		const filter = (text) => { search.value = text; search.dispatchEvent(new Event("input")); };
		const wordsOf = (element) => {
			const texts = [];
			for (const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT); walker.nextNode(); ) texts.push(walker.currentNode.data);
			return texts.join(" ").split(/[\s,]+/).filter((word) => /[a-z]{2}/i.test(word));
		};
		const teams = all("[data-team]").map((link) => link.dataset.team);
		const wanted = new Map();
		const want = (word, selector, name) => wanted.set(word, [...(wanted.get(word) ?? []), { selector, name }]);
		for (const [items, selector] of [["#quotas tbody tr", "#quotas th button"], ["#nodes .nodes > li", "#nodes .about button"], ["#waiting li", "#waiting b"]]) {
			for (const item of all(items)) {
				const name = item.querySelector(selector).textContent;
				const words = wordsOf(item);
				if (items.startsWith("#nodes")) {
					item.querySelector("button").click();
					words.push(...all("dialog tbody").flatMap(wordsOf));
					document.querySelector("[data-close]").click();
				}
				// A team's name means that team, and not whatever mentions it.
				const mentionsAnother = (word) => teams.includes(word) && items.startsWith("#quotas") && word !== name;
				for (const word of words) if (!mentionsAnother(word)) want(word, selector, name);
			}
		}
		const namesSomething = (word) => !/^(\d.*|at|least|more|by|for)$/.test(word);
		for (const word of all(".totals dt, .totals small").flatMap(wordsOf).filter(namesSomething)) want(word, ".panel :is(tbody, li)");
		history.replaceState = () => {}; // The browser limits how often a page may call it.
		const missed = wanted.size < 100 ? ["only " + wanted.size + " words were tried"] : [];
		for (const [word, items] of wanted) {
			filter(word);
			for (const { selector, name } of items) {
				if (!all(selector).some((found) => !name || found.textContent === name)) missed.push(word + " misses " + (name ?? "everything"));
			}
		}
		return [...new Set(missed)].join("; ");
	})()`, "")
}

func TestAFilteredTeamsCardsAreMarked(t *testing.T) {
	s := troubledCluster(t)
	p := s.open("")
	p.expectAll(markedCards)
	// On h100-1, vision has the smaller part of a card that it shares with serving.
	p.filter("vision")
	p.expectAll(nodeNames, "t4-0", "h100-1")
	p.expectAll(markedCards, "vision", "vision")
	p.expect(`[".match", ".no-match"].map(c => getComputedStyle(document.querySelector(".cards > " + c) ?? document.body).opacity)`, "1,0.5")
	p.look("filter-team-cards")
	p.filter("batch")
	p.expectAll(markedCards, "nvidia.com/gpu: 2 of 4")
	p.filter("h100-1")
	p.expectAll("#nodes :is(.match, .no-match)")

	for i := range 16 {
		node := fmt.Sprintf("l4-%d", i)
		s.addNode(node, 4, "L4")
		s.run("vision", "label-"+node, node, i%4, 50, objects.VRAM("75%"))
		s.run("serving", "chat-"+node, node, (i+1)%4, 50, objects.VRAM("100%"))
	}
	s.Quotas = nil // Their statuses do not count the new pods.
	p = s.open("#filter=vision")
	p.expect(`[".match", "i"].map(c => document.querySelectorAll(".tiles " + c).length)`, "18,76")
	p.look("filter-team-tiles")
}
