version: "2"

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, durationcheck, errname, errorlint, fatcontext, gocritic, intrange, makezero, misspell, modernize,
    nilerr, nilnesserr, nolintlint, reassign, revive, unconvert, unparam, usestdlibvars, wastedassign]
  settings:
    nolintlint: {require-explanation: true, require-specific: true}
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
          - {pkg: quotient.dev/quotient/quota, desc: internal packages import no component}
          - {pkg: quotient.dev/quotient/webhook, desc: internal packages import no component}
          - {pkg: quotient.dev/quotient/scheduler, desc: internal packages import no component}
          - {pkg: quotient.dev/quotient/nodeagent, desc: internal packages import no component}
        quota:
          files: ["${base-path}/quota/**"]
          deny:
          - {pkg: quotient.dev/quotient/webhook, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/scheduler, desc: the one edge between components is from webhook to quota}
        webhook:
          files: ["${base-path}/webhook/**"]
          deny:
          - {pkg: quotient.dev/quotient/scheduler, desc: the one edge between components is from webhook to quota}
        scheduler:
          files: ["${base-path}/scheduler/**"]
          deny:
          - {pkg: quotient.dev/quotient/quota, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/webhook, desc: the one edge between components is from webhook to quota}
        nodeagent:
          files: ["${base-path}/nodeagent/**"]
          deny:
          - {pkg: quotient.dev/quotient/quota, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/webhook, desc: the one edge between components is from webhook to quota}
          - {pkg: quotient.dev/quotient/scheduler, desc: the one edge between components is from webhook to quota}
        cluster:
          files: ["${base-path}/quota/**", "${base-path}/webhook/**", "${base-path}/scheduler/**"]
          deny:
          - {pkg: quotient.dev/quotient/nodeagent, desc: the one edge between components is from webhook to quota}
        checker:
          files: ["${base-path}/test/faults/history/**"]
          deny:
          - {pkg: quotient.dev/quotient, desc: the checker shares no code with what it checks}
        shipped:
          files: ["!$test", "!${base-path}/internal/simmachine/**", "!${base-path}/test/**", "!${base-path}/cmd/quotient-sandbox/**"]
          deny:
          - {pkg: quotient.dev/quotient/test, desc: only the sandbox may hold fakes}
          - {pkg: quotient.dev/quotient/test/objects, desc: only tests and the sandbox build objects}
          - {pkg: quotient.dev/quotient/test/simmachine, desc: only tests and the sandbox simulate machines}
          - {pkg: quotient.dev/quotient/test/metricstest, desc: it is for tests}
  exclusions:
    presets: [std-error-handling]
    rules:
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
