#!/usr/bin/env bash
# Shows Quotient at work in a throwaway sandbox. It fails if anything goes otherwise than it says.
set -euo pipefail
cd "$(dirname "$0")/.."

dir=$(mktemp -d)
bin/quotient-sandbox --dir "$dir" >"$dir/output" &
sandbox=$!
trap 'kill "$sandbox" 2>/dev/null && wait "$sandbox"; rm -rf "$dir"' EXIT
until grep -qs '^ready' "$dir/output"; do
	kill -0 "$sandbox" 2>/dev/null || exit 1 # It has said why.
	sleep 0.2
done
export KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=$dir/kubectl-cache PATH=$dir:$PWD/bin:$PATH

say() { printf '\n\n# %s\n' "$*"; }
run() {
	printf '\n$ %s\n' "$*"
	"$@"
}
await() { kubectl -n team-a wait --timeout=60s "$@" >/dev/null; }
await_workers() { await gpuquota/budget --for="jsonpath={.status.used.workers}=$1"; }
until_printed() {
	local tries=0
	until [[ $("${@:2}" 2>&1) == *"$1"* ]]; do
		((++tries < 300))
		sleep 0.2
	done
}
annotation() { printf '%s:.metadata.annotations.quotient\\.dev/%s' "$1" "$2"; }

say 'The control plane is real. The nodes and their GPUs are simulated, and run the real agent'\''s logic.'
run kubectl get gpunodes

say 'An admin gives a team a budget.'
run kubectl apply -f config/samples/quota.yaml
await gpuquota/budget --for=condition=Ready
await serviceaccount/default --for=create
run kubectl -n team-a get gpuquota

say 'The team applies a pod, a Deployment and a Job in each of six dialects.'
run kubectl apply -f config/samples/dialects/
await_workers 18
say 'Each was rewritten into TFlops and VRAM. An empty amount follows the share of the card that the other takes.'
echo
kubectl -n team-a get pods -o "custom-columns=POD:.metadata.name,$(annotation GPUS gpu-count),$(annotation TFLOPS tflops-request),$(
	annotation VRAM vram-request),SCHEDULER:.spec.schedulerName" | sed 's/<none>/      /'

await pods --all --for=condition=Ready
say 'They run side by side. This is the first card of each, from its annotation quotient.dev/allocation.'
echo
kubectl -n team-a get pods --no-headers -o "custom-columns=NODE:.spec.nodeName,POD:.metadata.name,$(annotation GPUS allocation)" |
	awk '{
		split(substr($3, index($3, "\"uuid\"")), word, "\"")
		vram = word[12] ~ /^[0-9]+$/ ? sprintf("%dMi", word[12] / 1048576) : word[12]
		print $1, substr(word[4], 1, 12), $2, word[8], vram
	}' | sort | awk '$2 != card { card = $2; print $1, card } { printf "    %-42s %8s TFlops %10s\n", $3, $4, $5 }'
run kubectl -n team-a get gpuquota

say "Each node's agent reports what the pods really use, and the quota adds it up. Simulated pods use half of their requests."
await gpuquota/budget --for='jsonpath={.status.measured.vram}'
run kubectl quotient top quota -n team-a

say 'A pod asks for two GPUs and a NIC, with its CPUs and memory beside them. The agent shows all of it on one NUMA node.'
run kubectl apply -f config/samples/two-gpus.yaml
await pod/pair --for=condition=Ready
node=$(kubectl -n team-a get pod pair -o 'jsonpath={.spec.nodeName}')
held() {
	kubectl get gpunode "$node" -o go-template='{{range .status.sockets}}{{range .numaNodes}}{{$id := .id}}{{range .allocations}}
		{{- if eq .pod "pair"}}NUMA node {{$id}}:{{range $name, $amount := .resources}} {{$name}}={{$amount}}{{end}}{{"\n"}}{{end}}{{end}}{{end}}{{end}}'
}
until_printed 'NUMA node' held
printf '\n%s, %s\n' "$node" "$(held)"
[ "$(held | wc -l)" -eq 1 ]
run kubectl delete -f config/samples/two-gpus.yaml
await_workers 18

say 'A large pod takes use past 90% of a cap, and the alert comes on.'
run kubectl apply -f config/samples/large.yaml
await gpuquota/budget --for=condition=AlertThresholdReached
run kubectl -n team-a get gpuquota
until_printed AlertThresholdReached kubectl -n team-a events --for gpuquota/budget
run kubectl -n team-a events --for gpuquota/budget

say 'The next pod is denied, and is told why.'
if run kubectl apply -f config/samples/one-too-many.yaml 2>&1; then
	echo 'The pod should have been denied.' >&2
	exit 1
fi

say 'The kubectl plugin tells the same before anything is applied, and what to change.'
if run kubectl quotient explain -f config/samples/one-too-many.yaml; then
	echo 'The plugin should have foreseen the denial.' >&2
	exit 1
fi

say 'Deleting the large pod frees its share, and the denied pod fits.'
run kubectl delete -f config/samples/large.yaml
await_workers 18
run kubectl apply -f config/samples/one-too-many.yaml
await_workers 19
run kubectl quotient top nodes
run kubectl quotient top quota -A

say "Another team's quota queues. Its Job has five pods and room for three, and nothing is denied."
await_b() { kubectl -n team-b wait --timeout=60s "$@" >/dev/null; }
run kubectl apply -f config/samples/sweep.yaml
await_b gpuquota/budget --for=condition=Ready
await_b serviceaccount/default --for=create
run kubectl -n team-b patch job sweep --patch '{"spec":{"suspend":false}}'
await_b gpuquota/budget --for='jsonpath={.status.used.workers}=3'
await_b gpuquota/budget --for='jsonpath={.status.queued.workers}=2'
run kubectl quotient top pods -n team-b
run kubectl quotient explain -n team-b "$(kubectl -n team-b get gpuquota budget -o 'jsonpath={.status.queued.head}')"

say 'An urgent pod goes to the head of the queue, and evicts two of its own team.'
run kubectl -n team-b run hotfix --image=my-image --annotations=quotient.dev/vram-request=16Gi --overrides='{"spec":{"priorityClassName":"urgent"}}'
await_b pod/hotfix --for=condition=Ready
until_printed Preempting kubectl -n team-b events --for pod/hotfix
kubectl -n team-b events --for pod/hotfix | grep Preempting

say 'It uses half of what it asked for. It gives the rest back with no restart, and a queued pod takes that.'
until_printed 'resize -n team-b hotfix' kubectl quotient top pods hotfix -n team-b --suggest-after=0s
run kubectl quotient top pods hotfix -n team-b --suggest-after=0s
run kubectl quotient resize -n team-b hotfix --vram-request 8Gi
await_b gpuquota/budget --for='jsonpath={.status.used.workers}=3'
run kubectl -n team-b get gpuquota

say 'The first two teams leave. A third has its budget in cards: two H100s, four T4s, and no other model.'
kubectl delete --wait=false -f config/samples/dialects/ -f config/samples/one-too-many.yaml >/dev/null
kubectl -n team-b delete --wait=false job/sweep pod/hotfix >/dev/null
await_workers 0
await_b gpuquota/budget --for='jsonpath={.status.used.workers}=0'
await_c() { kubectl -n team-c wait --timeout=60s "$@" >/dev/null; }
run kubectl apply -f config/samples/by-model.yaml
await_c gpuquota/budget --for=condition=Ready
await_c serviceaccount/default --for=create

say 'Its Deployment asks for eight GPUs and names no model. Six pods run, on the models that have room.'
run kubectl -n team-c scale deployment serve --replicas=8
await_c deployment/serve --for='jsonpath={.status.readyReplicas}=6'
until_printed 'H100=2/2,T4=4/4' kubectl quotient top quota -n team-c
run kubectl quotient top quota -n team-c

say 'GPUs that are claimed through Dynamic Resource Allocation count too. With the T4s spent, a claim for one is denied.'
run kubectl apply -f config/samples/sandbox/dra-node.yaml
until_printed 'gpus.T4' kubectl create --dry-run=server -f config/samples/claim.yaml
if run kubectl apply -f config/samples/claim.yaml 2>&1; then
	echo 'The claim should have been denied.' >&2
	exit 1
fi

say 'Once there is room the claim is admitted. Two pods share it, and it is charged once.'
run kubectl -n team-c scale deployment serve --replicas=0
await_c gpuquota/budget --for='jsonpath={.status.used.workers}=0'
run kubectl apply -f config/samples/claim.yaml
await_c deployment/share --for='jsonpath={.status.readyReplicas}=2'
until_printed 'T4=1/4,H100=0/2' kubectl quotient top quota -n team-c
run kubectl quotient top claims -n team-c
run kubectl quotient top quota -n team-c

say 'A fourth team has room for three pods, and two Jobs of two pods that need each other. One starts whole, and the other waits whole.'
await_d() { kubectl -n team-d wait --timeout=60s "$@" >/dev/null; }
run kubectl apply -f config/samples/gangs.yaml
await_d gpuquota/budget --for=condition=Ready
await_d serviceaccount/default --for=create
run kubectl -n team-d patch job pretrain --patch '{"spec":{"suspend":false}}'
await_d job/pretrain --for='jsonpath={.status.ready}=2'
run kubectl -n team-d patch job finetune --patch '{"spec":{"suspend":false}}'
until_printed QuotaExceeded kubectl quotient queue -n team-d job/finetune
run kubectl quotient queue -n team-d
run kubectl quotient explain -n team-d job/finetune

say 'When the first Job ends, the second starts.'
run kubectl -n team-d delete job pretrain
await_d job/finetune --for='jsonpath={.status.ready}=2'
run kubectl quotient top pods -n team-d

say 'Last, two teams share the sixteen H100s: twelve are guaranteed to vision, and four to speech.'
kubectl -n team-d delete job finetune >/dev/null
kubectl delete -f config/samples/claim.yaml -f config/samples/sandbox/dra-node.yaml >/dev/null
run kubectl apply -f config/samples/teams.yaml
kubectl wait --timeout=60s gputeams --all --for=condition=Ready >/dev/null
for namespace in vision speech; do
	kubectl -n "$namespace" wait --timeout=60s serviceaccount/default --for=create >/dev/null
done

say 'Vision is idle, so a Job of speech runs on all sixteen. Twelve of its pods borrow.'
run kubectl apply -f config/samples/borrower.yaml
kubectl -n speech wait --timeout=60s job/sweep --for='jsonpath={.status.ready}=16' >/dev/null
until_printed H100=12 kubectl get gputeam speech -o 'jsonpath={.status.summary.borrowed}'
run kubectl get gputeams
run kubectl quotient top teams

say 'Vision needs four of its GPUs. Four borrowers are evicted, and their replacements wait for idle GPUs.'
run kubectl apply -f config/samples/owner.yaml
kubectl -n vision wait --timeout=60s pod/notebook --for=condition=Ready >/dev/null
kubectl wait --timeout=60s gputeam/speech --for='jsonpath={.status.queued.workers}=4' >/dev/null
until_printed H100=4 kubectl get gputeam vision -o 'jsonpath={.status.summary.used}'
until_printed Reclaimed kubectl -n speech events
kubectl -n speech events | grep Reclaimed
run kubectl quotient top teams
run kubectl quotient explain -n speech job/sweep

say 'Meanwhile every GPU-hour has been recorded, with or without a budget.'
until_printed vision kubectl quotient usage --by namespace
run kubectl quotient usage --by team,namespace,model --price H100=2.50,other=0.35

cat <<'END'


# That sandbox is being removed. To keep one running and try your own manifests:

    bin/quotient-sandbox --dir .sandbox

# And in another terminal:

    export KUBECONFIG="$PWD/.sandbox/kubeconfig" PATH="$PWD/.sandbox:$PWD/bin:$PATH"
    kubectl apply -f config/samples/quota.yaml
    kubectl -n team-a apply -f YOUR-MANIFEST.yaml
    kubectl quotient top quota -A
    kubectl quotient dashboard   # then open http://127.0.0.1:8484/

END
