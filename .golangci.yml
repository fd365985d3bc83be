version: "2"

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, durationcheck, errname, errorlint, fatcontext, forbidigo, gocritic, intrange, makezero, misspell, modernize,
    nilerr, nilnesserr, nolintlint, reassign, revive, unconvert, unparam, usestdlibvars, wastedassign]
  settings:
    nolintlint: {require-explanation: true, require-specific: true}
    forbidigo:
      forbid:
      - {pattern: '^workload\.Decode', msg: read a pod's annotations with workload.Parse}
    # Imports run one way: cmd, components, internal, api.
    depguard:
      rules:
        everywhere:
          deny:
          - {pkg: k8s.io/kubernetes, desc: it is not meant to be a library}
        api:
          files: ["${base-path}/api/**"]
          deny:
          - {pkg: quotient.dev/quotient, desc: the API imports nothing of the project}
        internal:
          files: ["${base-path}/internal/**"]
          deny:
          - {pkg: quotient.dev/quotient/webhook, desc: internal packages import no component}
          - {pkg: quotient.dev/quotient/quota, desc: internal packages import no component}
          - {pkg: quotient.dev/quotient/scheduler, desc: internal packages import no component}
          - {pkg: quotient.dev/quotient/nodeagent, desc: internal packages import no component}
          - {pkg: quotient.dev/quotient/plugin, desc: internal packages import no component}
          - {pkg: quotient.dev/quotient/simulate, desc: internal packages import no component}
        pure:
          files: ["${base-path}/internal/gpu/**", "${base-path}/internal/dialect/**", "${base-path}/internal/dra/**", "${base-path}/internal/workload/**", "${base-path}/internal/routing/**", "${base-path}/internal/rewrite/**", "${base-path}/internal/pricing/**", "${base-path}/internal/budget/**", "${base-path}/internal/placement/**", "${base-path}/internal/victims/**", "${base-path}/internal/plan/**", "${base-path}/internal/gang/**", "${base-path}/internal/team/**", "${base-path}/internal/borrow/**", "${base-path}/internal/usage/**", "${base-path}/internal/occupancy/**", "${base-path}/internal/reason/**", "!$test"]
          deny:
          - {pkg: k8s.io/client-go, desc: decisions take values and use no client or clock}
          - {pkg: sigs.k8s.io/controller-runtime, desc: decisions take values and use no client or clock}
          - {pkg: k8s.io/utils/clock, desc: decisions take values and use no client or clock}
          - {pkg: net/http, desc: decisions take values and use no client or clock}
          - {pkg: quotient.dev/quotient/internal/manager, desc: decisions import no plumbing}
          - {pkg: quotient.dev/quotient/internal/metrics, desc: decisions import no plumbing}
          - {pkg: quotient.dev/quotient/internal/manifests, desc: decisions import no plumbing}
          - {pkg: quotient.dev/quotient/internal/eviction, desc: decisions import no plumbing}
          - {pkg: quotient.dev/quotient/internal/autoscaler, desc: decisions import no plumbing}
          - {pkg: quotient.dev/quotient/internal/heartbeat, desc: decisions import no plumbing}
          - {pkg: quotient.dev/quotient/internal/teamwatch, desc: decisions import no plumbing}
        webhook:
          files: ["${base-path}/webhook/**"]
          deny:
          - {pkg: quotient.dev/quotient/scheduler, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/nodeagent, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/plugin, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/simulate, desc: the one edge between components is from webhook to quota}
        quota:
          files: ["${base-path}/quota/**"]
          deny:
          - {pkg: quotient.dev/quotient/webhook, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/scheduler, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/nodeagent, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/plugin, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/simulate, desc: the one edge between components is from webhook to quota}
        scheduler:
          files: ["${base-path}/scheduler/**"]
          deny:
          - {pkg: quotient.dev/quotient/webhook, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/quota, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/nodeagent, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/plugin, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/simulate, desc: the one edge between components is from webhook to quota}
        nodeagent:
          files: ["${base-path}/nodeagent/**"]
          deny:
          - {pkg: quotient.dev/quotient/webhook, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/quota, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/scheduler, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/plugin, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/simulate, desc: the one edge between components is from webhook to quota}
        plugin:
          files: ["${base-path}/plugin/**", "!$test"]
          deny:
          - {pkg: quotient.dev/quotient/webhook, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/quota, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/scheduler, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/nodeagent, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/simulate, desc: the one edge between components is from webhook to quota}
        simulate:
          files: ["${base-path}/simulate/**"]
          deny:
          - {pkg: quotient.dev/quotient/webhook, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/quota, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/scheduler, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/nodeagent, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/plugin, desc: the one edge between components is from webhook to quota}
        checker:
          files: ["${base-path}/test/faults/history/**"]
          deny:
          - {pkg: quotient.dev/quotient, desc: the checker shares no code with what it checks}
        shipped:
          files: ["!$test", "!${base-path}/test/**", "!${base-path}/cmd/quotient-sandbox/**"]
          deny:
          - {pkg: quotient.dev/quotient/test, desc: only tests and the sandbox use builders and simulated hardware}
  exclusions:
    presets: [std-error-handling]
    rules:
    - {path: _test\.go, linters: [forbidigo]}
    # Cases are keyed by what people type, spaces included.
    - {path: _test\.go, linters: [gocritic], text: "^mapKey: suspicious whitespace"}
    # A test's helper may take what its cases happen to agree on.
    - {path: _test\.go, linters: [unparam], text: always receives}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports: {local-prefixes: [quotient.dev/quotient]}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  relative-path-mode: cfg
